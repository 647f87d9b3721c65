include!("../orders.rs");

omnibox::handlers!(state = App);

fn main() {}
