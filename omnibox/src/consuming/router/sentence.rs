//! Text for a compile error, put together in a `const fn`, where `format!` is not available.

/// Holds the longest legal name and the words around it.
const CAPACITY: usize = 512;

pub(super) struct Sentence {
    bytes: [u8; CAPACITY],
    length: usize,
}

impl Sentence {
    pub(super) const fn new() -> Self {
        Self { bytes: [0; CAPACITY], length: 0 }
    }

    pub(super) const fn text(mut self, text: &str) -> Self {
        if text.len() <= CAPACITY - self.length {
            let free = self.bytes.split_at_mut(self.length).1;
            free.split_at_mut(text.len()).0.copy_from_slice(text.as_bytes());
            self.length += text.len();
        }
        self
    }

    pub(super) const fn number(self, number: u32) -> Self {
        let before = if number > 9 { self.number(number / 10) } else { self };
        before.text(((b'0' + (number % 10) as u8) as char).encode_utf8(&mut [0; 4]))
    }

    #[track_caller]
    pub(super) const fn panic(self) -> ! {
        match str::from_utf8(self.bytes.split_at(self.length).0) {
            Ok(text) => panic!("{}", text),
            Err(_) => unreachable!(),
        }
    }
}
