//! Whatever one namespace sends, another's cluster gets its Job.

use crate::harness::*;

/// Begins each server's program.
const LISTEN: &str = r#"
import contextlib, json, socket, ssl, sys
tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
tls.load_cert_chain(sys.argv[2] + ".crt", sys.argv[2] + ".key")
listener = socket.create_server(("127.0.0.1", int(sys.argv[1])))
"#;

const BAD_SERVER: &str = r#"
while True:
    with contextlib.suppress(OSError), tls.wrap_socket(listener.accept()[0], server_side=True) as peer:
        peer.recv(4096)
        peer.sendall(sys.argv[3].encode())
        while sys.argv[4]:
            peer.sendall(sys.argv[4].encode() * 65536)
"#;

/// Its list of Nodes ends only at the fortieth call on one connection.
const LONG_WINDED_SERVER: &str = r#"
peer = tls.wrap_socket(listener.accept()[0], server_side=True)
for left in reversed(range(40)):
    peer.recv(4096)
    page = json.dumps({"metadata": {"continue": "more" if left else "", "resourceVersion": "1"}, "items": []})
    peer.sendall(f"HTTP/1.1 200 OK\r\nContent-Length: {len(page)}\r\n\r\n{page}".encode())
listener.accept()
"#;

/// The operator's namespace and a neighbour's, which has one machine.
fn neighbours(slots: &[u8], flags: &[&str]) -> (Site, Site) {
    let (site, other) = (Site::stopped(slots), Site::stopped(&[1]));
    let both = format!("{},{}", site.name, other.name);
    site.start_watching(&both, &[flags, &["--host-namespace", &both]].concat());
    (site, other)
}

fn assert_gets_its_job(other: &Site) {
    other.apply("edge", kubeadm(other.spec(&[1], &[]))).await_job(1);
}

/// Installs a cluster whose API server is this Python program, which gets a port, a key's path and then `args`.
fn served_by<'a>(site: &'a Site, slot: u8, program: &str, args: &[&str]) -> (Cluster<'a>, Daemon) {
    // The certificate is for this address alone.
    let address = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let mut kubeconfig = site.plane.admin_kubeconfig();
    kubeconfig["clusters"][0]["cluster"]["server"] = json!(format!("https://{address}"));
    let mut server = site.command(&tool("python3"), &site.admin_kubeconfig());
    server
        .args(["-c", &format!("{LISTEN}{program}"), &address.port().to_string()])
        .arg(site.plane.file("serving"))
        .args(args);
    let server = Daemon::start(&server, &site.file("server.log"));
    (site.install_with_kubeconfig(&format!("edge-{slot}"), site.spec(&[slot], &[]), &kubeconfig), server)
}

#[test]
fn a_clusters_calls_share_one_connection() {
    let site = Site::with_hosts(&[1]);
    let (edge, _server) = served_by(&site, 1, LONG_WINDED_SERVER, &[]);
    until(|| edge.object()["status"]["health"].clone(), |health| health == "Degraded");
}

#[test]
fn a_run_whose_job_is_refused_holds_no_slot() {
    let (site, other) = neighbours(&[1], &["--max-concurrent-installs", "1"]);
    site.is_faulty.set(true);
    let none = json!({"count/jobs.batch": "0"});
    let quota = json!({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "none"}});
    site.create(with(quota, json!({"spec": {"hard": none}, "status": {"hard": none, "used": none}})));
    site.apply("edge", kubeadm(site.spec(&[1], &[]))).await_message("WriteFailed", &["quota"]);
    assert_gets_its_job(&other);
}

#[test]
fn a_software_of_countless_packages_is_refused_and_a_pod_of_countless_macs_is_not_believed() {
    let (site, other) = neighbours(&[1], &[]);
    let edge = site.install(kubeadm(site.spec(&[1], &[])));
    let packages = Value::from_iter((0..50_000).map(|n| (format!("p{n}"), json!({}))));
    let metadata = json!({"name": "huge", "labels": {"cluster": edge.label}});
    let software = json!({"apiVersion": "bpa.akraino.org/v1alpha1", "kind": "Software", "metadata": metadata});
    site.create(with(software, json!({"spec": {"masterSoftware": [packages]}})));
    assert_mentions(site.await_reason_of("Software", "huge", "InvalidSpec"), &["limit of 1000 packages"]);

    let known = site.operator().metric("bpa_known_macs");
    for (name, count) in [("huge", 4000), ("small", 1)] {
        let nic = |n: u32| json!({"mac": format!("06:00:00:00:{:02x}:{:02x}", n >> 8, n & 255), "ips": ["192.0.2.1"]});
        let annotations = json!({
            "kubernetes.io/target-runtime": "virtlet.cloud",
            "k8s.v1.cni.cncf.io/network-status": Value::from_iter((0..count).map(nic)).to_string(),
        });
        let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "annotations": annotations}});
        site.create(with(pod, json!({"spec": {"containers": [{"name": "vm", "image": "vm"}]}})));
        site.patch_status("Pod", name, json!({"phase": "Running"}));
    }
    until(|| site.operator().metric("bpa_known_macs").into(), |macs| *macs == known + 1.0);
    assert_gets_its_job(&other);
    edge.assert_jobs_stay_at(1);
}

#[test]
fn an_api_server_that_answers_without_end_or_with_nonsense_is_cut_off() {
    let page = json!({"metadata": {"continue": "more"}, "items": [{"metadata": {"name": "m", "namespace": "n"}}]});
    let whole =
        |status: &str, body: String| format!("HTTP/1.1 {status}\r\nContent-Length: {}\r\n\r\n{body}", body.len());
    let site = Site::with_hosts(&[1, 2, 3]);
    for (slot, start, filler, cause) in [
        (1, "HTTP/1.1 200 OK\r\n\r\n{\"items\": [\"".into(), "y", "length limit exceeded"),
        (2, whole("200 OK", page.to_string()), "", "names that no Node can have"),
        (3, whole("503 Service Unavailable", "no backend".into()), "", "no backend"),
    ] {
        let (edge, _server) = served_by(&site, slot, BAD_SERVER, &[&start, filler]);
        edge.await_status_mentioning(&["Unreachable", cause]);
    }
}
