//! `bpa manifests`.

use super::{Answer, print};
use crate::{manifests, yaml};

/// Print the manifests that install the operator
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  bpa manifests --image registry.example/bpa-operator:0.1.0 | kubectl apply -f -\n  bpa manifests --crds | kubectl apply -f -"
)]
pub struct Args {
    /// Print only the CRDs
    #[arg(long, conflicts_with = "no_crds")]
    crds: bool,

    /// Print everything but the CRDs
    #[arg(long)]
    no_crds: bool,

    /// The operator's image
    #[arg(long, conflicts_with = "crds")]
    image: Option<String>,

    /// The kubeadm installer's image
    #[arg(long, value_name = "IMAGE", conflicts_with = "crds")]
    kubeadm_image: Option<String>,

    /// Print the resource reference in Markdown
    #[arg(long, exclusive = true)]
    reference: bool,
}

pub fn run(args: Args) -> anyhow::Result<Answer> {
    if args.reference {
        return print(&manifests::reference()).map(|()| Answer::Yes);
    }
    let environment = Vec::from_iter(args.kubeadm_image.map(|image| ("BPA_KUBEADM_IMAGE", image)));
    let options = manifests::Options { image: args.image, environment, ..Default::default() };
    let crds = if args.no_crds { Vec::new() } else { manifests::crds() };
    let operator = if args.crds { Vec::new() } else { manifests::operator(&options) };
    let documents: Vec<String> = crds.iter().chain(&operator).map(yaml::to_string).collect();
    print(&documents.join("---\n")).map(|()| Answer::Yes)
}
