//! Adds the host name and our login to an Ignition file, as Flatcar and Fedora CoreOS read it.

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::{Map, Value, json};

use super::{Login, PASSWORDLESS_SUDO, account, add_once, list};

pub(super) fn merge(theirs: &str, login: &Login) -> Result<String, String> {
    let mut config: Map<String, Value> = match theirs {
        "" => Map::from_iter([("ignition".into(), json!({"version": "3.0.0"}))]),
        _ => serde_json::from_str(theirs).map_err(|error| {
            format!("is not an Ignition file, which is JSON (line {}); convert Butane with `butane`", error.line())
        })?,
    };
    let version = config.get("ignition").and_then(|ignition| ignition["version"].as_str());
    let (key, value) = match version.and_then(|version| version.split('.').next()) {
        Some("2") => ("filesystem", json!("root")),
        Some("3") => ("overwrite", json!(true)),
        _ => return Err("has no ignition.version of 2 or 3; correct it".into()),
    };
    if config["ignition"]["config"]["replace"]["source"].as_str().is_some_and(|source| !source.is_empty()) {
        return Err(
            "has ignition.config.replace, which would discard the installer's login; use ignition.config.merge, \
                    or append in version 2"
                .into(),
        );
    }

    let user = account(list(section(&mut config, "passwd")?, "users")?, login.user);
    add_once(list(user, "sshAuthorizedKeys")?, login.public_key);

    let storage = section(&mut config, "storage")?;
    let mut write = |path: &str, mode: u32, line: &str| {
        // Ignition refuses a path that is given twice, be it as a file, a link or a directory.
        for entries in storage.values_mut().filter_map(Value::as_array_mut) {
            entries.retain(|entry| entry["path"] != path);
        }
        let source = format!("data:;base64,{}", STANDARD.encode(format!("{line}\n")));
        let file = json!({"path": path, "mode": mode, key: value, "contents": {"source": source}});
        list(storage, "files").map(|files| files.push(file))
    };
    write("/etc/hostname", 0o644, login.host)?;
    if login.user != "root" {
        write("/etc/sudoers.d/bpa-operator", 0o440, &format!("{} {PASSWORDLESS_SUDO}", login.user))?;
    }
    Ok(Value::Object(config).to_string())
}

fn section<'a>(config: &'a mut Map<String, Value>, key: &str) -> Result<&'a mut Map<String, Value>, String> {
    let section = config.entry(key).or_insert(json!({})).as_object_mut();
    section.ok_or_else(|| format!("has a field {key} that is not an object; correct it"))
}

#[cfg(test)]
mod tests {
    use super::{
        super::tests::{KEY, login},
        *,
    };

    fn merged(theirs: &str, user: &str) -> Value {
        serde_json::from_str(&merge(theirs, &login(user)).unwrap()).unwrap()
    }

    #[test]
    fn no_data_gives_the_host_name_and_the_login() {
        let contents = json!({"source": "data:;base64,dm0tMAo="});
        let expected = json!({
            "ignition": {"version": "3.0.0"},
            "passwd": {"users": [{"name": "root", "sshAuthorizedKeys": [KEY]}]},
            "storage": {"files": [{"path": "/etc/hostname", "mode": 420, "overwrite": true, "contents": contents}]},
        });
        assert_eq!(merged("", "root"), expected);
    }

    #[test]
    fn their_users_files_and_units_stay() {
        let theirs = json!({
            "ignition": {"version": "2.3.0"},
            "passwd": {"users": [{"name": "core", "groups": ["docker"], "sshAuthorizedKeys": ["theirs"]}]},
            "storage": {"files": [{"path": "/etc/hostname"}, {"path": "/etc/motd"}]},
            "systemd": {"units": [{"name": "a.service"}]},
        });
        let ours = merged(&theirs.to_string(), "core");
        let core = json!([{"name": "core", "groups": ["docker"], "sshAuthorizedKeys": ["theirs", KEY]}]);
        assert_eq!((&ours["passwd"]["users"], &ours["systemd"]), (&core, &theirs["systemd"]));
        let files = ours["storage"]["files"].as_array().unwrap();
        let paths: Vec<_> = files.iter().map(|file| file["path"].as_str().unwrap()).collect();
        assert_eq!(paths, ["/etc/motd", "/etc/hostname", "/etc/sudoers.d/bpa-operator"]);
        assert_eq!(files[2]["filesystem"], "root");
    }

    #[test]
    fn a_file_that_another_would_replace_is_refused() {
        let with = |source: Value| json!({"ignition": {"version": "3.0.0", "config": {"replace": {"source": source}}}});
        let refusal = merge(&with("https://config.example/hunter2".into()).to_string(), &login("core")).unwrap_err();
        assert!(refusal.contains("ignition.config.merge") && !refusal.contains("hunter2"));
        // Some tools write the empty field out.
        assert_eq!(merged(&with(Value::Null).to_string(), "core")["passwd"]["users"][0]["name"], "core");
    }

    #[test]
    fn what_is_not_ignition_is_refused_and_not_quoted() {
        let wrong_shape = r#"{"ignition": {"version": "3.4.0"}, "passwd": {"users": "hunter2"}}"#;
        for theirs in ["variant: hunter2", r#""hunter2""#, r#"{"ignition": "hunter2"}"#, wrong_shape] {
            assert!(!merge(theirs, &login("core")).unwrap_err().contains("hunter2"));
        }
    }
}
