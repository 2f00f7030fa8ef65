//! Small random changes to bytes, lists and JSON.

use rand::{RngExt, SeedableRng, rngs::ChaCha8Rng, seq::IndexedRandom};
use serde_json::{Value, json};

#[rustfmt::skip]
const FRAGMENTS: &[&[u8]] = &[
    b"\n", b"\r", b"\r\n", b"\n\n", b" ", b"\0", b"\xff", b"\xef\xbb\xbf", b"\xff\xfe", b"\xe2\x82\xac",
    b"\"", b"\\", b"\\ud800", b"{", b"}", b"[", b"]", b",", b":", b"null", b"data: ", b"[DONE]",
    b"/", b"..", b".", b"%", b"%00", b"%2F", b"%ff", b"?", b"&", b"=", b"+", b"-", b"'",
    b"0", b"1e999", b"4294967296", b"9223372036854775807", b"18446744073709551615",
];

pub struct Mutator {
    pub seed: u64,
    pub random: ChaCha8Rng,
}

impl Mutator {
    pub fn new(seed: u64) -> Self {
        Self { seed, random: ChaCha8Rng::seed_from_u64(seed) }
    }

    pub fn pick<'a, T>(&mut self, choices: &'a [T]) -> &'a T {
        choices.choose(&mut self.random).unwrap()
    }

    pub fn below(&mut self, end: usize) -> usize {
        self.random.random_range(0..end.max(1))
    }

    /// Mostly once, since a second change is seldom reached if the first is refused.
    pub fn times(&mut self) -> std::ops::Range<usize> {
        0..*self.pick(&[1, 1, 1, 2, 2, 4])
    }

    pub fn bytes(&mut self, bytes: &mut Vec<u8>) {
        let start = self.below(bytes.len() + 1);
        let longest = *self.pick(&[1, 3, 24]);
        let end = bytes.len().min(start + self.below(longest + 1));
        let new = match self.below(8) {
            0 => return bytes.truncate(start),
            1 => Vec::new(),
            2 => bytes[start..end].repeat(2 + self.below(200)),
            3 => bytes[start..end].iter().map(|byte| byte ^ 1 << self.below(8)).collect(),
            _ => self.pick(FRAGMENTS).to_vec(),
        };
        bytes.splice(start..end, new);
    }

    pub fn list<T: Clone>(&mut self, items: &mut Vec<T>) {
        let (one, other) = (self.below(items.len()), self.below(items.len()));
        match self.below(3) {
            _ if items.is_empty() => {}
            0 => drop(items.remove(one)),
            1 => items.insert(other, items[one].clone()),
            _ => items.swap(one, other),
        }
    }

    /// Changes one value somewhere below the top, most often to another of its type.
    pub fn json(&mut self, whole: &mut Value) {
        let mut pointers = Vec::new();
        collect_pointers(whole, "", &mut pointers);
        if pointers.is_empty() {
            return;
        }
        let donor = whole.pointer(self.pick::<String>(&pointers)).unwrap().clone();
        let value = whole.pointer_mut(self.pick::<String>(&pointers)).unwrap();
        match (self.below(6), value) {
            (0, value) => *value = donor,
            (1, value) | (_, value @ Value::Null) => {
                let others = [json!(null), json!(true), json!(7), json!(""), json!([]), json!({})];
                *value = self.pick(&others).clone();
            }
            (_, Value::Bool(it)) => *it = !*it,
            (_, value @ Value::Number(_)) => {
                let edges = json!([0, 1, 2, 3, -1, 0.5, 1e300, u32::MAX, i64::MAX, u64::MAX]);
                *value = self.pick(edges.as_array().unwrap()).clone();
            }
            (_, Value::String(text)) => {
                let mut bytes = text.clone().into_bytes();
                self.bytes(&mut bytes);
                *text = String::from_utf8_lossy(&bytes).into();
            }
            (_, Value::Array(items)) => self.list(items),
            (_, Value::Object(fields)) => {
                let name = fields.keys().nth(self.below(fields.len())).cloned();
                fields.remove(&name.unwrap_or_default());
            }
        }
    }
}

impl Drop for Mutator {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("to repeat this case: FUZZ_SEED={} scripts/fuzz", self.seed);
        }
    }
}

fn collect_pointers(value: &Value, pointer: &str, found: &mut Vec<String>) {
    let fields = value.as_object().into_iter().flatten();
    let fields = fields.map(|(name, it)| (name.replace('~', "~0").replace('/', "~1"), it));
    let items = value.as_array().into_iter().flatten().enumerate();
    for (step, child) in fields.chain(items.map(|(index, it)| (index.to_string(), it))) {
        let pointer = format!("{pointer}/{step}");
        collect_pointers(child, &pointer, found);
        found.push(pointer);
    }
}
