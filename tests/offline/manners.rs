//! How the command behaves towards shells, pipes and kubectl.

use std::{os::unix::fs::symlink, process::Stdio};

use crate::harness::*;

#[test]
fn every_verbs_help_has_an_example_of_it() {
    let help = bpa("--help", &[]).exits(0).stdout;
    let listed = help.lines().skip_while(|line| *line != "Commands:").skip(1).take_while(|line| !line.is_empty());
    let verbs = Vec::from_iter(
        listed.filter(|line| !line.starts_with("   ")).filter_map(|line| line.split_whitespace().next()),
    );
    assert!(verbs.len() > 10, "{help}");
    for verb in verbs.into_iter().filter(|verb| *verb != "help") {
        let help = bpa(&format!("{verb} --help"), &[]).exits(0).stdout;
        assert_mentions(help.split_once("Example").unwrap_or_default().1, &[&format!("bpa {verb}")]);
    }
}

#[test]
fn a_closed_pipe_is_no_error() {
    let home = tempfile::tempdir().unwrap();
    for line in ["manifests", "completions zsh", "generate --list", "--help"] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let output = isolated(bpa_path(), home.path())
            .args(line.split(' '))
            .stdout(writer)
            .stderr(Stdio::piped())
            .output()
            .unwrap();
        assert_eq!((output.status.code(), String::from_utf8_lossy(&output.stderr).as_ref()), (Some(0), ""), "{line}");
    }
}

#[test]
fn bash_completes_a_verb() {
    let home = tempfile::tempdir().unwrap();
    let script = bpa("completions bash", &[]).exits(0).stdout;
    let typed = "COMP_WORDS=(bpa kube) COMP_CWORD=1; _bpa bpa kube bpa; echo \"${COMPREPLY[@]}\"";
    assert_eq!(
        run(&mut isolated(tool("bash"), home.path()), &format!("{script}\n{typed}\n")).exits(0).stdout,
        "kubeconfig\n"
    );
}

#[test]
fn kubectl_runs_and_completes_it_as_a_plugin() {
    let home = tempfile::tempdir().unwrap();
    for name in ["kubectl-bpa", "kubectl_complete-bpa"] {
        symlink(bpa_path(), home.path().join(name)).unwrap();
    }
    let kubectl = |line: &str| {
        run(isolated(tool("kubectl"), home.path()).env("PATH", home.path()).args(line.split(' ')), "").exits(0).stdout
    };
    assert_mentions(kubectl("bpa status --help"), &["Usage: kubectl bpa status", "  kubectl bpa status -A"]);
    assert_eq!(kubectl("__complete bpa wa"), "watch\n:4\n");
    assert_eq!(kubectl("__complete bpa status -o j"), "json\n:4\n");
}
