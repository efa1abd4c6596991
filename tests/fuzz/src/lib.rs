//! What the targets share: a cap on the heap, and the writing of seeds.

use std::alloc::System;
use std::path::Path;

use cap::Cap;
use corelog::fuzzing::Target;

/// Without a sanitizer, libFuzzer sees only the memory that is touched. This also catches what is
/// merely reserved.
#[global_allocator]
static HEAP: Cap<System> = Cap::new(System, usize::MAX);

/// Caps the heap, and writes the target's seeds to the directory in `FUZZ_CORPUS`, if that is set.
pub fn prepare(target: &Target) {
    HEAP.set_limit(target.max_heap_bytes).expect("little is allocated yet");
    let Some(corpus) = std::env::var_os("FUZZ_CORPUS") else { return };
    for (number, seed) in (target.seeds)().iter().enumerate() {
        let path = Path::new(&corpus).join(format!("seed-{number}"));
        std::fs::write(path, seed).expect("the corpus is a writable directory");
    }
}
