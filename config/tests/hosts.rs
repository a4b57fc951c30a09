//! What is added to a render on its way to a host.

use mcs_config::*;
use serde_json::{Value, json};

use crate::samples::*;

const ANNOTATIONS: &str = "/etc/machine-config-daemon/node-annotations.json";
const CONTENT: &str = "/etc/mcs-machine-config-content.json";
const ENCAPSULATED: &str = "/etc/ignition-machine-config-encapsulated.json";
const KUBECONFIG: &str = "/etc/kubernetes/kubeconfig";
const KUBELET_CA: &str = "/etc/kubernetes/kubelet-ca.crt";

fn with_daemon() -> Additions {
    Additions {
        kubeconfig: Some("k".into()),
        ..Additions::for_controller(snapshot(&[controller()]).controller_config())
    }
}

fn written(host: &HostConfig, spec: Spec, path: &str) -> Vec<u8> {
    Comparable::from_ignition("served", &host.at(spec).unwrap()).unwrap().file_contents(path).unwrap()
}

fn written_json(host: &HostConfig, spec: Spec, path: &str) -> Value {
    serde_json::from_slice(&written(host, spec, path)).unwrap()
}

fn modes(host: &HostConfig) -> Value {
    let files = body(host, Spec::V3_5)["storage"]["files"].clone();
    files.as_array().unwrap().iter().map(|file| (file["path"].as_str().unwrap(), file["mode"].clone())).collect()
}

fn arguments(name: &str, arguments: &[&str]) -> Value {
    of_role("worker", name, json!({"kernelArguments": arguments}))
}

#[test]
fn a_daemon_host_gets_the_render_and_its_credentials_in_every_spec() {
    let rendered = rendered(&[controller(), files("a", &[file("/a", "\"é\" 100%")])]);
    let host = compose(&rendered, &with_daemon()).unwrap();
    let expected = json!({
        "/a": null,
        KUBELET_CA: 0o644,
        KUBECONFIG: 0o600,
        ANNOTATIONS: 0o644,
        CONTENT: 0o600,
        ENCAPSULATED: 0o644,
    });
    assert_eq!(modes(&host), expected);
    for spec in Spec::ALL {
        assert_eq!(&written_json(&host, spec, CONTENT), rendered.object());
        let emptied = with(rendered.object().clone(), &["spec", "config"], ignition(spec.as_str(), json!({})));
        assert_eq!(written_json(&host, spec, ENCAPSULATED), emptied);
        assert_eq!(written_json(&host, spec, ANNOTATIONS)[format!("{API_GROUP}/desiredConfig")], rendered.name());
        assert_eq!(written(&host, spec, KUBELET_CA), b"CA\n");
    }
}

#[test]
fn a_plain_host_gets_only_what_is_named() {
    let rendered = rendered(&[arguments("a", &[])]);
    assert_eq!(body(&compose(&rendered, &Additions::default()).unwrap(), Spec::V3_2), ignition("3.2.0", json!({})));
    let additions = Additions {
        registry_certs: [("r.test:5000".into(), "pem".into())].into(),
        files: vec![AddedFile { path: "/key".into(), contents: vec![0, 255], mode: 0o400, owner: Some(7) }],
        units: vec![AddedUnit { name: "a.service".into(), contents: "[Unit]\n".into() }],
        ..Additions::default()
    };
    let host = compose(&rendered, &additions).unwrap();
    assert_eq!(modes(&host), json!({"/etc/docker/certs.d/r.test:5000/ca.crt": 0o644, "/key": 0o400}));
    assert_eq!(written(&host, Spec::V3_0, "/key"), [0, 255]);
    let served = body(&host, Spec::V3_0);
    assert_eq!(served["storage"]["files"][1]["group"], json!({"id": 7}));
    assert_eq!(served["systemd"]["units"], json!([{"name": "a.service", "contents": "[Unit]\n", "enabled": true}]));
}

#[test]
fn a_ca_replaces_a_rendered_files_contents_and_compression_but_not_its_mode() {
    let rendered = rendered(&[files("a", &[with(gzipped_file(KUBELET_CA, "old"), &["mode"], 0o640)])]);
    let host = compose(&rendered, &with_daemon()).unwrap();
    assert_eq!((written(&host, Spec::V3_5, KUBELET_CA), &modes(&host)[KUBELET_CA]), (b"CA\n".into(), &json!(0o640)));
}

#[test]
fn an_addition_replaces_what_is_at_its_path_but_cannot_lie_beneath_a_link() {
    let linking = |path| {
        compose(
            &rendered(&[worker("linker", "3.2.0", storage("links", json!([{"path": path, "target": "/x"}])))]),
            &with_daemon(),
        )
    };
    assert_eq!(written(&linking(KUBECONFIG).unwrap(), Spec::V3_5, KUBECONFIG), b"k");
    assert_says(said(&linking("/etc/kubernetes").err().unwrap()), &["beneath the link /etc/kubernetes", "linker"]);
    let escaping = Additions { registry_certs: [("../..".into(), "pem".into())].into(), ..Additions::default() };
    assert!(compose(&rendered(&[arguments("a", &[])]), &escaping).is_err());
}

#[test]
fn a_layered_image_reaches_the_daemon_and_a_pre_built_one_overrides_its_annotations() {
    let additions = Additions { layered_image: Some("layered".into()), ..with_daemon() };
    let images = |object: &Value| {
        let host = compose(&Rendered::from_object(object).unwrap(), &additions).unwrap();
        let annotated = &written_json(&host, Spec::V3_5, ANNOTATIONS)[format!("{API_GROUP}/currentImage")];
        json!([annotated, written_json(&host, Spec::V3_5, ENCAPSULATED)["spec"]["osImageURL"]])
    };
    let object = rendered(&[controller(), arguments("a", &[])]).object().clone();
    assert_eq!(images(&object), json!(["layered", "layered"]));
    assert_eq!(
        images(&annotated(object, &format!("{API_GROUP}/pre-built-image"), "built")),
        json!(["built", "layered"])
    );
}

#[test]
fn below_3_3_ignitions_kernel_arguments_go_to_the_daemon() {
    let in_ignition = worker("b", "3.3.0", json!({"kernelArguments": {"shouldExist": ["b"]}}));
    let host = compose(&rendered(&[controller(), arguments("a", &["a"]), in_ignition]), &with_daemon()).unwrap();
    let split = |spec| {
        json!([
            body(&host, spec)["kernelArguments"],
            written_json(&host, spec, ENCAPSULATED)["spec"]["kernelArguments"]
        ])
    };
    assert_eq!(split(Spec::V3_3), json!([{"shouldExist": ["b"]}, ["a"]]));
    assert_eq!(split(Spec::V3_2), json!([null, ["a", "b"]]));
}

#[test]
fn a_plain_host_gets_its_kernel_arguments_from_ignition_each_once() {
    let host =
        plain_host(&[arguments("a", &["quiet console=tty0"]), arguments("b", &["quiet", "console=ttyS0 x=\"a b\""])]);
    let expected = json!(["quiet", "console=tty0", "console=ttyS0", "x=\"a b\""]);
    assert_eq!(body(&host, Spec::V3_3)["kernelArguments"]["shouldExist"], expected);
    assert_says(host.at(Spec::V3_2).unwrap_err(), &["kernelArguments", "MachineConfig b", "3.3.0"]);
}

#[test]
fn what_only_the_daemon_can_apply_is_an_error_to_serve_and_a_warning_offline() {
    let specs = [
        json!({"fips": true}),
        json!({"kernelType": "realtime"}),
        json!({"extensions": ["usbguard"]}),
        json!({"osImageURL": "image"}),
        json!({"kernelArguments": ["hugepages=4", "hugepages=4"]}),
    ];
    for spec in specs {
        let field = format!("spec.{}", spec.as_object().unwrap().keys().next().unwrap());
        let machine_config = of_role("worker", "a", spec);
        assert_says(refusal(std::slice::from_ref(&machine_config)), &[&field, "daemon"]);
        let offline = check(&as_files(&[machine_config.clone(), pool("worker")]));
        assert!(!offline.has_errors() && offline.findings.len() == 1);
        assert_eq!(renders(&[machine_config, controller()]).findings, []);
    }
}
