//! Installs packages with apt or dnf, and never removes one.

use anyhow::{Context, Result, anyhow, ensure};

use super::survey;
use crate::{
    decide::packages::Package,
    model::{platform::Family, settings::Mirrors, version::Version},
    system::{
        command::{self, LONG_LIMIT_SECONDS, Program, program},
        patiently,
    },
};

const APT_INSTALL: &str = "install --yes --quiet --no-install-recommends --no-remove --allow-downgrades \
    -oAPT::Cmd::Pattern-Only=true -oDPkg::Lock::Timeout=300 -oDPkg::Options::=--force-confold";

pub struct Manager {
    kind: Kind,
    variables: Vec<(&'static str, String)>,
}

#[derive(PartialEq)]
enum Kind {
    Apt,
    Dnf,
}

/// For a Software resource.
pub fn install_software(packages: &[Package], mirrors: &Mirrors) -> Result<()> {
    let platform = survey::platform()?;
    let manager = Manager::of(platform.family, mirrors);
    manager
        .with_context(|| format!("{} has neither apt nor dnf, so it takes no packages", platform.name))?
        .install(packages)
}

impl Manager {
    pub fn of(family: Family, mirrors: &Mirrors) -> Option<Self> {
        let (_, kind) =
            [("apt-get", Kind::Apt), ("dnf", Kind::Dnf)].into_iter().find(|(name, _)| command::exists(name))?;
        let mut variables = mirrors.proxy_variables(&[]);
        variables.extend([("DEBIAN_FRONTEND", "noninteractive".into()), ("NEEDRESTART_SUSPEND", "1".into())]);
        (family != Family::Immutable).then_some(Self { kind, variables })
    }

    fn program<'a>(&self, name: &'a str, arguments: &[&str]) -> Program<'a> {
        program(name, arguments).variables(&self.variables).limit(LONG_LIMIT_SECONDS)
    }

    fn is_installed(&self, package: &Package) -> bool {
        let listing = match self.kind {
            Kind::Apt => {
                program("dpkg-query", &["--show", "--showformat=${db:Status-Status} ${Version}\n", &package.name])
            }
            Kind::Dnf => program("rpm", &["--query", "--queryformat=installed %{EVR}\n", &package.name]),
        };
        listing
            .answer()
            .lines()
            .filter_map(|line| line.strip_prefix("installed "))
            .any(|version| package.accepts(version))
    }

    /// The repositories' versions, the newest first.
    fn offered(&self, name: &str) -> Result<Vec<String>> {
        if self.kind == Kind::Apt {
            let table = self.program("apt-cache", &["madison", name]).run()?;
            let rows = table.lines().filter(|row| row.ends_with("Packages"));
            return Ok(rows.filter_map(|row| Some(row.split('|').nth(1)?.trim().into())).collect());
        }
        let listing = self.program("dnf", &["--quiet", "-y", "repoquery", "--queryformat=%{evr}\n", name]).run()?;
        let mut versions = Vec::from_iter(listing.split_whitespace().map(String::from));
        versions
            .sort_by_key(|evr| Vec::from_iter(evr.split(|c: char| !c.is_ascii_digit()).flat_map(str::parse::<u64>)));
        Ok(versions.into_iter().rev().collect())
    }

    /// The version that an install would bring, if the lists that apt has already tell.
    pub fn known_candidate(&self, package: &Package) -> Option<Version> {
        let offered =
            (self.kind == Kind::Apt && package.check().is_ok()).then(|| self.offered(&package.name).ok())??;
        Version::find(package.choose(&offered).ok()?)
    }

    /// The version that an install would bring, by fresh lists. `None` if one that fits is installed.
    pub fn candidate(&self, package: &Package) -> Result<Option<Version>> {
        package.check().map_err(|cause| anyhow!(cause))?;
        if self.is_installed(package) {
            return Ok(None);
        }
        if self.kind == Kind::Apt {
            patiently(300, || self.update_lists())?;
        }
        Ok(Version::find(package.choose(&self.offered(&package.name)?).map_err(|cause| anyhow!(cause))?))
    }

    pub fn could_add(&self, package: &Package) -> bool {
        !self.is_installed(package) && self.offered(&package.name).is_ok_and(|versions| !versions.is_empty())
    }

    pub fn install(&self, packages: &[Package]) -> Result<()> {
        packages.iter().try_for_each(Package::check).map_err(|cause| anyhow!(cause))?;
        let lacking = Vec::from_iter(packages.iter().filter(|package| !self.is_installed(package)));
        if lacking.is_empty() {
            return Ok(());
        }
        if self.kind == Kind::Dnf {
            let install = self.program("dnf", &["install", "-y", "--setopt=install_weak_deps=False"]);
            return install.with(self.arguments(&lacking, '-')?).run().map(drop);
        }
        // One dead repository is no reason to give up on the others, but it may be why a package is not found.
        let trouble = patiently(300, || self.update_lists())?;
        self.install_with_apt(&lacking).map_err(|error| match trouble {
            Some(trouble) => anyhow!("{error:#} ({trouble})"),
            None => error,
        })
    }

    fn arguments(&self, packages: &[&Package], separator: char) -> Result<Vec<String>> {
        let argument = |package: &&Package| match package.version {
            None => Ok(package.name.clone()),
            Some(_) => {
                let offered = self.offered(&package.name)?;
                Ok(format!("{}{separator}{}", package.name, package.choose(&offered).map_err(|cause| anyhow!(cause))?))
            }
        };
        packages.iter().map(argument).collect()
    }

    fn update_lists(&self) -> Result<Option<String>> {
        let complaints = self.program("apt-get", &["update", "--quiet"]).attempt()?.stderr;
        ensure!(!complaints.contains("Could not get lock"), "another program holds apt's lock");
        Ok(complaints.lines().find(|line| line.contains("Failed to fetch")).map(String::from))
    }

    fn install_with_apt(&self, packages: &[&Package]) -> Result<()> {
        let install =
            self.program("apt-get", &[]).with(APT_INSTALL.split_whitespace()).with(self.arguments(packages, '=')?);
        match install.run() {
            Err(error) if error.to_string().contains("dpkg was interrupted") => {
                self.program("dpkg", &["--configure", "--pending", "--force-confold"]).attempt()?;
                install.with(["--fix-broken"]).run().map(drop)
            }
            outcome => outcome.map(drop),
        }
    }
}
