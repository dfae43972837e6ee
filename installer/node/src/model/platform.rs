//! Which operating system a host runs, as far as that changes what we do.

#[derive(Clone, Debug, PartialEq)]
pub struct Platform {
    pub name: String,
    pub family: Family,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Family {
    Debian,
    /// RHEL, CentOS, Rocky or Alma, with its major version.
    Enterprise(u32),
    /// Fedora, and its other descendants.
    Fedora,
    /// Flatcar or Fedora CoreOS: a read-only /usr, its own containerd and no package manager.
    Immutable,
    Unknown,
}

impl Platform {
    pub fn from_os_release(text: &str) -> Self {
        let value = |key: &str| {
            let found = text.lines().find_map(|line| line.trim().strip_prefix(key)?.strip_prefix('='));
            found.unwrap_or_default().trim_matches(['"', '\''])
        };
        let kin = Vec::from_iter(value("ID_LIKE").split_whitespace().chain([value("ID")]));
        let is = |ids: &[&str]| ids.iter().any(|id| kin.contains(id));
        let major = value("VERSION_ID").split('.').next().and_then(|major| major.parse().ok());
        let family = if is(&["flatcar", "coreos"]) || value("VARIANT_ID") == "coreos" {
            Family::Immutable
        } else if is(&["debian", "ubuntu"]) {
            Family::Debian
        } else if is(&["rhel", "centos"]) || value("PLATFORM_ID").starts_with("platform:el") {
            Family::Enterprise(major.unwrap_or_default())
        } else if is(&["fedora"]) {
            Family::Fedora
        } else {
            Family::Unknown
        };
        let name = Some(value("PRETTY_NAME")).filter(|name| !name.is_empty()).unwrap_or("an unknown system");
        Self { name: name.into(), family }
    }
}

impl Family {
    pub fn has_read_only_usr(self) -> bool {
        self == Self::Immutable
    }

    pub fn uses_rpm(self) -> bool {
        matches!(self, Self::Enterprise(_) | Self::Fedora)
    }

    /// RHEL 10 has dropped its package of the CNI plugins.
    pub fn packages_cni_plugins(self) -> bool {
        matches!(self, Self::Debian | Self::Fedora | Self::Enterprise(..10))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn systems_are_told_apart_by_their_os_release() {
        for (text, family) in [
            ("ID=ubuntu\r\nID_LIKE=debian\r\n", Family::Debian),
            ("ID=\"rocky\"\nID_LIKE=\"rhel centos fedora\"\nVERSION_ID=\"10.1\"", Family::Enterprise(10)),
            ("ID='rhel'\nID_LIKE=fedora\nVERSION_ID=9.6", Family::Enterprise(9)),
            ("ID=ol\nID_LIKE=fedora\nVERSION_ID=9.6\nPLATFORM_ID=\"platform:el9\"", Family::Enterprise(9)),
            ("ID=fedora\nVERSION_ID=44", Family::Fedora),
            ("ID=fedora\nVARIANT_ID=coreos", Family::Immutable),
            ("ID=flatcar\nID_LIKE=coreos\nVERSION_ID=4593.2.5", Family::Immutable),
            ("ID=alpine", Family::Unknown),
            ("", Family::Unknown),
        ] {
            assert_eq!(Platform::from_os_release(text).family, family, "{text}");
        }
    }
}
