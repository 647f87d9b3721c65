//! `cargo run --example publisher`

use super::process::{Process, program};

#[tokio::test]
async fn it_posts_one_topic_through_an_outage() {
    let stdout = Process::run(&mut program("examples/publisher")).await.success().stdout;
    assert!(stdout.starts_with("posted \"placed\"\nposted \"paid\"\nok:"), "{stdout}");
}
