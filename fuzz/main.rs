//! Start it with `fuzz/run`, which names the corpus in `CORPUS`.
#![no_main]

use std::{env, fs, path::Path};

use omnibox::fuzzing;

fn write_seeds() {
    let corpus = env::var("CORPUS").expect("start this with fuzz/run");
    for (number, seed) in fuzzing::seeds().enumerate() {
        fs::write(Path::new(&corpus).join(format!("seed-{number}")), seed).expect("the corpus is writable");
    }
}

libfuzzer_sys::fuzz_target!(init: write_seeds(), |input: &[u8]| fuzzing::check(input));
