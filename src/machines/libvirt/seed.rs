//! The bytes of the volume that carries a guest's first-boot data.

use std::io::{self, Cursor, Write};

use fatfs::{FileSystem, FormatVolumeOptions, FsOptions, format_volume};
use serde_json::json;

use super::Guest;
use crate::crd::FirstBoot;

/// The file system's own tables, the meta-data and the slack of clusters fit in this many times over.
const OVERHEAD: usize = 1 << 20;
/// Some storage rounds a volume's size up to this.
const BLOCK: usize = 4096;

pub fn content(guest: &Guest, format: FirstBoot, user_data: &str) -> io::Result<Vec<u8>> {
    let padded = user_data.len().next_multiple_of(BLOCK);
    match format {
        FirstBoot::CloudInit => no_cloud(guest, user_data, padded + OVERHEAD),
        // The guest reads the whole volume as JSON, which may end in spaces but not in zeros.
        FirstBoot::Ignition => Ok(user_data.bytes().chain(std::iter::repeat(b' ')).take(padded).collect()),
    }
}

/// The FAT file system that cloud-init's NoCloud source finds by its label.
fn no_cloud(guest: &Guest, user_data: &str, size: usize) -> io::Result<Vec<u8>> {
    let meta_data = json!({"instance-id": guest.domain, "local-hostname": guest.node}).to_string();
    let mut image = Cursor::new(vec![0; size]);
    format_volume(&mut image, FormatVolumeOptions::new().volume_label(*b"CIDATA     "))?;
    image.set_position(0);
    let files = FileSystem::new(&mut image, FsOptions::new())?;
    for (name, text) in [("meta-data", meta_data.as_str()), ("user-data", user_data)] {
        files.root_dir().create_file(name)?.write_all(text.as_bytes())?;
    }
    files.unmount()?;
    Ok(image.into_inner())
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::{super::tests::guest, *};

    #[test]
    fn blkid_finds_the_label_that_cloud_init_asks_it_for() {
        // The longest is more than a Secret can hold, after base64.
        for length in [0, 5000, 3 << 19] {
            let mut file = tempfile::NamedTempFile::new().unwrap();
            file.write_all(&content(&guest(0), FirstBoot::CloudInit, &"#".repeat(length)).unwrap()).unwrap();
            let mut blkid = Command::new("/sbin/blkid");
            let output = blkid.args(["--probe", "--output", "export"]).arg(file.path()).output().unwrap();
            let facts = String::from_utf8(output.stdout).unwrap();
            assert!(facts.contains("\nLABEL=CIDATA\n") && facts.contains("\nTYPE=vfat\n"), "{facts}");
        }
    }

    #[test]
    fn an_ignition_volume_is_json_from_end_to_end() {
        let bytes = content(&guest(0), FirstBoot::Ignition, r#"{"a": "é"}"#).unwrap();
        assert_eq!((bytes.len(), serde_json::from_slice(&bytes).ok()), (BLOCK, Some(json!({"a": "é"}))));
    }
}
