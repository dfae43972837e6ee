//! containerd's configuration: ours, and what we need to know of an owner's.

use anyhow::{Context, Result};
use base64::{Engine, engine::general_purpose::STANDARD};
use percent_encoding::percent_decode_str;
use reqwest::Url;
use serde_json::{Value, json};

use super::merge;
use crate::model::{facts::OwnersContainerd, paths, platform::Family, settings::Settings};

/// Tells our file from one that the host's owner wrote.
pub const HEADING: &str = "# Written by bpa-operator";
/// The registry that the image mirror replaces.
pub const REGISTRY: &str = "registry.k8s.io";

/// Version 2 of the format, which containerd 1.6 to 2 all read.
pub fn config(settings: &Settings, family: Family, pause_image: &str) -> Result<String> {
    let mut cri = json!({
        "sandbox_image": pause_image,
        "registry": {"config_path": paths::REGISTRY_CONFIGS},
        "cni": {"bin_dir": paths::CNI_PLUGINS},
        "containerd": {"runtimes": {"runc": {"runtime_type": "io.containerd.runc.v2", "options": {"SystemdCgroup": true}}}},
    });
    if family == Family::Immutable {
        // As in the configuration that these systems ship.
        cri["enable_selinux"] = true.into();
    }
    merge(&mut cri, &settings.vars.containerd_cri_options);
    let config = json!({"version": 2, "plugins": {"io.containerd.grpc.v1.cri": cri}});
    let text = toml::to_string(&config).context("containerd_cri_options cannot be written as TOML")?;
    Ok(format!("{HEADING}. Delete this line to keep your own changes.\n{text}"))
}

/// Flatcar's containerd reads the file that `CONTAINERD_CONFIG` names, and by default one under /usr.
pub fn drop_in(Settings { node, mirrors, .. }: &Settings, config: &str) -> String {
    let proxies = mirrors.proxy_variables(&[node.pod_subnet.to_string(), node.service_subnet.to_string()]);
    let config = (config == paths::CONTAINERD_CONFIG).then(|| ("containerd_config", config.into()));
    let lines = config.into_iter().chain(proxies).map(|(name, value)| {
        format!("Environment={}\n", json!(format!("{}={value}", name.to_uppercase())).to_string().replace('%', "%%"))
    });
    format!("[Service]\n{}", lines.collect::<String>())
}

/// The root of the mirror's registry API, with its login if it has one.
pub fn mirror_api(mirror: &str) -> Result<Url> {
    let mut url = Url::parse(mirror).context("the image mirror is not a URL")?;
    let prefix = url.path().trim_matches('/');
    let path = if prefix.split('/').next() == Some("v2") { prefix.into() } else { format!("v2/{prefix}") };
    url.set_path(path.trim_end_matches('/'));
    Ok(url)
}

/// `hosts.toml` for a registry that is replaced outright, so that nothing falls back to the internet.
pub fn registry_hosts(mirror: &str, login: Option<&str>) -> Result<String> {
    let api = mirror_api(mirror)?;
    let server = format!("{}{}", api.origin().ascii_serialization(), api.path());
    let mut host = json!({"capabilities": ["pull", "resolve"], "override_path": true});
    let in_url =
        (!api.username().is_empty()).then(|| format!("{}:{}", api.username(), api.password().unwrap_or_default()));
    if let Some(login) = login.map(Vec::from).or(in_url.map(|login| percent_decode_str(&login).collect())) {
        host["header"] = json!({"authorization": format!("Basic {}", STANDARD.encode(login))});
    }
    Ok(toml::to_string(&json!({"server": server, "override_path": true, "host": {&server: host}}))?)
}

/// Reads any version of the format. Its tables have moved, but these keys have kept their names.
pub fn read_owners(path: &str, text: &str) -> Result<OwnersContainerd> {
    let config: Value = toml::from_str(text).with_context(|| format!("its own {path} is not TOML"))?;
    let texts = |key| Vec::from_iter(values_of(&config, key).into_iter().filter_map(Value::as_str));
    let mut disabled = config["disabled_plugins"].as_array().into_iter().flatten().filter_map(Value::as_str);
    Ok(OwnersContainerd {
        path: path.into(),
        has_cri: !disabled.any(|plugin| plugin.split('.').any(|word| word == "cri")),
        has_systemd_cgroup: values_of(&config, "SystemdCgroup").contains(&&true.into()),
        reads_mirrors: reads_mirrors(&config),
        sandbox_image: [texts("sandbox_image"), texts("sandbox")].concat().first().map(|image| image.to_string()),
    })
}

/// containerd 2, whose format is version 3, takes a list of folders for one folder's name, although it generates such a list.
fn reads_mirrors(config: &Value) -> bool {
    let splits_lists = config["version"].as_u64().is_none_or(|version| version < 3);
    let mut lists = values_of(config, "registry").into_iter().filter_map(|registry| registry["config_path"].as_str());
    let is_ours = |folder: &str| folder.trim_end_matches('/') == paths::REGISTRY_CONFIGS;
    lists.any(|list| is_ours(list) || splits_lists && list.split(':').any(is_ours))
}

fn values_of<'a>(value: &'a Value, wanted: &str) -> Vec<&'a Value> {
    let entries = value.as_object().into_iter().flatten();
    entries.flat_map(|(key, inner)| if key == wanted { vec![inner] } else { values_of(inner, wanted) }).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::fixtures::settings;

    #[test]
    fn our_config_has_what_we_ask_of_an_owners() {
        let vars = json!({"containerd_cri_options": {"cni": {"conf_dir": "a\"b"}}});
        let text = config(&settings("m1", vars), Family::Debian, "r/pause:3").unwrap();
        let sandbox_image = Some("r/pause:3".into());
        let expected = OwnersContainerd {
            path: "f".into(),
            has_cri: true,
            has_systemd_cgroup: true,
            reads_mirrors: true,
            sandbox_image,
        };
        assert_eq!(read_owners("f", &text).unwrap(), expected);
        let cni = &toml::from_str::<Value>(&text).unwrap()["plugins"]["io.containerd.grpc.v1.cri"]["cni"];
        assert_eq!(*cni, json!({"bin_dir": "/opt/cni/bin", "conf_dir": "a\"b"}));
    }

    #[test]
    fn an_owners_config_is_read_in_any_version() {
        assert!(!read_owners("f", "\u{feff}disabled_plugins = [\r\n'cri']\r\n").unwrap().has_cri);
        let third = "version = 3\n# disabled_plugins = ['cri']\n[plugins.'io.containerd.cri.v1.images'.pinned_images]\nsandbox = 'p'";
        let read = read_owners("f", third).unwrap();
        assert!(read.has_cri && !read.has_systemd_cgroup && !read.reads_mirrors);
        assert_eq!(read.sandbox_image.as_deref(), Some("p"));
    }

    #[test]
    fn only_containerd_1_finds_our_mirrors_in_a_list_of_folders() {
        for (version, table, folders, expected) in [
            (3, "images.registry", "/etc/containerd/certs.d/", true),
            (3, "images.registry", "/etc/containerd/certs.d:/etc/docker/certs.d", false),
            (2, "cri.registry", "/etc/docker/certs.d:/etc/containerd/certs.d", true),
            (2, "cri.registry", "/etc/containerd/certs.d.old", false),
            (3, "transfer", "/etc/containerd/certs.d", false),
        ] {
            let text = format!("version = {version}\n[plugins.{table}]\nconfig_path = '{folders}'");
            assert_eq!(read_owners("f", &text).unwrap().reads_mirrors, expected, "{text}");
        }
    }

    #[test]
    fn a_mirrors_path_and_login_reach_containerd() {
        for (mirror, server) in [
            ("http://mirror:5000", "http://mirror:5000/v2"),
            ("https://[fd00::1]/k8s/", "https://[fd00::1]/v2/k8s"),
            ("https://me:p%40ss@mirror/v2/k8s", "https://mirror/v2/k8s"),
        ] {
            let hosts: Value = toml::from_str(&registry_hosts(mirror, None).unwrap()).unwrap();
            assert_eq!(hosts["server"], server);
            let login = mirror.contains('@').then_some("Basic bWU6cEBzcw==");
            assert_eq!(hosts["host"][server]["header"]["authorization"].as_str(), login);
        }
    }

    #[test]
    fn a_proxys_address_stays_text_to_systemd() {
        let mut settings = settings("m1", json!({}));
        settings.mirrors.http_proxy = Some("http://me:a%20\"b@proxy".into());
        let expected = "[Service]\nEnvironment=\"HTTP_PROXY=http://me:a%%20\\\"b@proxy\"\n\
                        Environment=\"NO_PROXY=localhost,127.0.0.1,10.244.0.0/16,10.96.0.0/12\"\n";
        assert_eq!(drop_in(&settings, "/etc/theirs.toml"), expected);
    }
}
