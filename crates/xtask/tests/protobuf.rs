//! The code for proto/ is checked in, so that building the relay needs no protobuf compiler.

use std::{env, fs, path::Path};

/// Each schema, and the file that holds its code.
const SCHEMAS: [(&str, &str); 3] = [
    ("checkpoint.proto", "crates/checkpoint/src/generated.rs"),
    (
        "checkpoint_format1.proto",
        "crates/checkpoint/src/format1/generated.rs",
    ),
    ("envelope.proto", "crates/router/src/format/generated.rs"),
];

#[test]
fn generated_protobuf_code_is_current() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    for (schema, target) in SCHEMAS {
        let descriptors = protox::compile([schema], [root.join("proto")]).unwrap();
        let out = tempfile::tempdir().unwrap();
        let mut generator = prost_build::Config::new();
        // One event must always encode to the same bytes.
        generator.btree_map([".outbox.envelope"]);
        generator
            .out_dir(out.path())
            .compile_fds(descriptors)
            .unwrap();
        let file = fs::read_dir(out.path()).unwrap().next().unwrap().unwrap();
        let code = fs::read_to_string(file.path()).unwrap();
        if env::var_os("UPDATE_GENERATED").is_some() {
            fs::write(root.join(target), &code).unwrap();
        }
        let current = fs::read_to_string(root.join(target)).unwrap() == code;
        assert!(current, "{target} is stale: run `cargo xtask codegen`");
    }
}
