//! Which packages a host needs, and which of their versions fit.

use serde::Deserialize;

use crate::model::{facts::Tool, platform::Family, settings::Vars};

#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct Package {
    pub name: String,
    pub version: Option<String>,
}

impl Package {
    pub fn named(name: &str) -> Self {
        Self { name: name.into(), version: None }
    }

    /// A package manager must not take it for an option or a pattern. To apt, a trailing dash means "remove".
    pub fn check(&self) -> Result<(), String> {
        let is_word = |text: &str, marks: &str| {
            text.starts_with(|first: char| first.is_ascii_alphanumeric())
                && text.chars().all(|c| c.is_ascii_alphanumeric() || marks.contains(c))
        };
        let version = self.version.as_deref().unwrap_or("0");
        let is_version = version.starts_with(|first: char| first.is_ascii_digit()) && is_word(version, "+.:~^_-");
        match is_word(&self.name, "+._-") && !self.name.ends_with('-') && is_version {
            true => Ok(()),
            false => Err(format!(
                "not a package name and version: {:?} {}",
                self.name,
                self.version.as_deref().unwrap_or("")
            )),
        }
    }

    /// 1.5 means 1.5, 1.5-2, 1.5.1 and 1:1.5+dfsg, but not 1.50 or 1.5~rc1.
    pub fn accepts(&self, version: &str) -> bool {
        let Some(wanted) = &self.version else { return true };
        let version = version.split_once(':').filter(|_| !wanted.contains(':')).map_or(version, |(_, rest)| rest);
        version.strip_prefix(wanted.as_str()).is_some_and(|rest| rest.is_empty() || rest.starts_with(['-', '+', '.']))
    }

    /// The first version that fits, from a list that starts with the newest.
    pub fn choose<'a>(&self, offered: &'a [String]) -> Result<&'a String, String> {
        offered.iter().find(|version| self.accepts(version)).ok_or_else(|| {
            let mut offered = offered.to_vec();
            offered.dedup();
            let have = if offered.is_empty() { "none".into() } else { offered.join(", ") };
            let wanted = self.version.as_deref().unwrap_or_default();
            format!("{} has no version {wanted}; the repositories offer {have}", self.name)
        })
    }
}

pub fn containerd(family: Family, vars: &Vars) -> Package {
    let usual = if matches!(family, Family::Enterprise(_)) { "containerd.io" } else { "containerd" };
    let name = vars.host_containerd_package.as_deref().unwrap_or(usual);
    Package { name: name.into(), version: vars.host_containerd_version.clone() }
}

/// The packages that supply what is missing, and containerd if a version of it is asked for.
pub fn needed(family: Family, missing: &[Tool], vars: &Vars) -> Result<Vec<Package>, String> {
    let missing = missing.iter().copied().filter(|tool| *tool != Tool::CniPlugins || family.packages_cni_plugins());
    if family == Family::Immutable {
        let missing = Vec::from_iter(missing.map(|tool| package_name(family, tool)));
        return match missing.is_empty() {
            true => Ok(Vec::new()),
            false => Err(format!("it lacks {}, and has no package manager", missing.join(", "))),
        };
    }
    let containerd = containerd(family, vars);
    let missing = Vec::from_iter(missing);
    let installs_containerd = containerd.version.is_some() || missing.contains(&Tool::Containerd);
    // Docker's package has a runc of its own, and conflicts with the distribution's.
    let brings_runc = installs_containerd && containerd.name != "containerd";
    let others = missing.into_iter().filter(|tool| *tool != Tool::Containerd && !(*tool == Tool::Runc && brings_runc));
    let others = others.map(|tool| Package::named(package_name(family, tool)));
    let packages = Vec::from_iter(installs_containerd.then_some(containerd).into_iter().chain(others));
    packages.iter().try_for_each(Package::check).map(|()| packages)
}

fn package_name(family: Family, tool: Tool) -> &'static str {
    match (tool, family.uses_rpm()) {
        (Tool::Containerd, _) => "containerd",
        (Tool::Runc, _) => "runc",
        (Tool::CniPlugins, _) => "containernetworking-plugins",
        (Tool::Iptables, false) => "iptables",
        (Tool::Iptables, true) => "iptables-nft",
        (Tool::Mount, false) => "mount",
        (Tool::Mount, true) => "util-linux",
        (Tool::Modprobe, _) => "kmod",
        (Tool::Certificates, _) => "ca-certificates",
        (Tool::AppArmorParser, false) => "apparmor",
        (Tool::AppArmorParser, true) => "apparmor-parser",
    }
}

/// RHEL 10's cloud images leave `br_netfilter` and the `xt_` modules to this package. Without the release in its name,
/// dnf would install those of a newer kernel than the running one.
pub fn extra_modules(family: Family, kernel_release: &str) -> Option<Package> {
    family.uses_rpm().then(|| Package::named(&format!("kernel-modules-extra-{kernel_release}")))
}

/// The file that adds Docker's repository, where containerd has to come from there. A repository that does not answer
/// must not break the owner's own use of dnf.
pub fn rpm_repository(family: Family, vars: &Vars) -> Option<String> {
    let url = &vars.host_containerd_rpm_repository;
    (matches!(family, Family::Enterprise(_)) && !url.is_empty()).then(|| {
        format!(
            "[bpa-containerd]\nname = containerd.io\nbaseurl = {url}/$releasever/$basearch/stable\ngpgkey = {url}/gpg\n\
             gpgcheck = 1\nincludepkgs = containerd.io\nskip_if_unavailable = 1\n"
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(version: &str) -> Package {
        Package { version: Some(version.into()), ..Package::named("hello") }
    }

    #[test]
    fn nothing_that_could_remove_a_package_passes_for_a_name() {
        for name in ["hello-", "--purge", "", "a b", "?name(x)", "a*", "a\n"] {
            assert!(Package::named(name).check().is_err(), "{name}");
        }
        assert!(at("-1").check().is_err() && at("1 2").check().is_err());
        assert_eq!(Package { name: "g++-12".into(), ..at("1:2.0~rc1-3") }.check(), Ok(()));
    }

    #[test]
    fn a_version_is_a_whole_prefix() {
        assert!(["1.5", "1.5-2", "1.5.1", "1:1.5+dfsg"].iter().all(|version| at("1.5").accepts(version)));
        assert!(!["1.50", "1.5~rc1", "11.5"].iter().any(|version| at("1.5").accepts(version)));
        assert!(at("1:1.5").accepts("1:1.5-2") && !at("1:1.5").accepts("1.5"));
        let offered = ["2.0", "1.5.2", "1.5.1"].map(String::from);
        assert_eq!(at("1.5").choose(&offered).unwrap(), "1.5.2");
        assert!(at("3").choose(&offered).unwrap_err().ends_with("offer 2.0, 1.5.2, 1.5.1"));
    }

    #[test]
    fn each_system_is_asked_only_for_packages_that_it_has() {
        let missing = [Tool::Containerd, Tool::Runc, Tool::CniPlugins];
        let names = |family, missing: &[Tool]| {
            Vec::from_iter(needed(family, missing, &Vars::default()).unwrap().into_iter().map(|package| package.name))
        };
        assert_eq!(names(Family::Debian, &missing), ["containerd", "runc", "containernetworking-plugins"]);
        assert_eq!(names(Family::Fedora, &missing), names(Family::Debian, &missing));
        assert_eq!(names(Family::Enterprise(9), &missing), ["containerd.io", "containernetworking-plugins"]);
        assert_eq!(names(Family::Enterprise(10), &missing), ["containerd.io"]);
        assert!(names(Family::Immutable, &[Tool::CniPlugins]).is_empty());
        let modules = extra_modules(Family::Enterprise(10), "6.12.0-55.el10.x86_64").unwrap();
        assert_eq!(modules.name, "kernel-modules-extra-6.12.0-55.el10.x86_64");
    }

    #[test]
    fn a_containerd_version_is_installed_also_over_another() {
        let vars = Vars { host_containerd_version: Some("2".into()), ..Vars::default() };
        assert_eq!(needed(Family::Debian, &[], &vars), Ok(vec![Package { name: "containerd".into(), ..at("2") }]));
    }

    #[test]
    fn dockers_repository_is_only_for_enterprise_linux_and_can_be_turned_off() {
        assert!(rpm_repository(Family::Enterprise(9), &Vars::default()).unwrap().contains("skip_if_unavailable = 1"));
        assert_eq!(rpm_repository(Family::Fedora, &Vars::default()), None);
        let off = Vars { host_containerd_rpm_repository: String::new(), ..Vars::default() };
        assert_eq!(rpm_repository(Family::Enterprise(9), &off), None);
    }
}
