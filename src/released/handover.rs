//! The first release's names for the methods of [`Handover`].

use crate::handover::{Error, Handover, Outcome};

impl Handover<'_> {
    /// Checks everything and lists what would move, but changes nothing.
    #[deprecated(note = "run `bpa move --dry-run`")]
    pub async fn rehearse(&self) -> Result<Outcome, Error> {
        self.dry_run().await
    }
}
