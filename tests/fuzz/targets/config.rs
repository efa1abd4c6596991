#![no_main]

use corelog::fuzzing::CONFIG;

libfuzzer_sys::fuzz_target!(init: corelog_fuzz::prepare(&CONFIG), |input: &[u8]| {
    (CONFIG.run)(input);
});
