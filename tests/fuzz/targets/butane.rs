//! A Butane file: translated alone, and as a pool's and a host's file.
#![no_main]

use mcs_config::*;
use mcs_fuzz::{assert_printable, exercise};

/// Every path is a small file and a small tree.
struct Everything;

impl LocalFiles for Everything {
    fn read(&mut self, path: &str) -> Result<Vec<u8>, String> {
        assert!(
            !path.starts_with('/') && path.split('/').all(|component| component != ".."),
            "{path:?} could lead outside"
        );
        Ok(path.into())
    }

    fn tree(&mut self, path: &str) -> Result<Vec<TreeNode>, String> {
        let link = NodeKind::Link { target: String::from_utf8(self.read(path)?).unwrap() };
        let nodes = [("", NodeKind::Directory), ("a", NodeKind::File { is_executable: true }), ("b", link)];
        Ok(nodes.map(|(path, kind)| TreeNode { path: path.into(), kind }).into())
    }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let translation = translate("a.bu", bytes, &mut Everything);
    translation.findings.iter().for_each(assert_printable);
    assert_eq!(translation.output.is_none(), translation.findings.iter().any(Finding::is_error));
    if let Some(config) = translation
        .output
        .as_ref()
        .filter(|output| output.get("kind").is_none() && !output.to_string().to_lowercase().contains("secret:"))
    {
        assert!(Comparable::from_ignition("a.ign", config.to_string().as_bytes()).is_ok(), "{config}");
    }

    let files = ["pools/worker/a.bu", "hosts/h/a.bu", "a.yaml"]
        .map(|path| SourceFile::read(path, path, bytes, &mut Everything));
    check_files(&files.each_ref(), None).findings.iter().for_each(assert_printable);
    let snapshot = assemble(&files.each_ref()[..2]);
    let renders = render(&snapshot, Purpose::Serve);
    let Some(Ok(rendered)) = renders.pools.get("worker") else { return };
    exercise(rendered);
    let mut again = Snapshot::default();
    cluster_objects(&snapshot, &renders).iter().for_each(|object| again.add_file("a.yaml", to_yaml(object).as_bytes()));
    assert_eq!(render(&again, Purpose::Serve).pools["worker"].as_ref().map(Rendered::name), Ok(rendered.name()));
});
