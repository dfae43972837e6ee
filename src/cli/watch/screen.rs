//! Standard error as `bpa watch` uses it: lines that stay, and on a terminal a picture below them that is redrawn.

use std::io::{self, Write};

use terminal_size::{Height, Width, terminal_size_of};

use super::progress::News;
use crate::cli::{
    output::{is_coloured, is_interactive, one_line},
    table,
};

const SPINNER: [char; 10] = ['⠋', '⠙', '⠹', '⠸', '⠼', '⠴', '⠦', '⠧', '⠇', '⠏'];
/// As wide as the clock and the mark that start a line.
const MARGIN: &str = "        ";

pub struct Screen {
    pub is_live: bool,
    is_coloured: bool,
    /// The width of each row of the picture that is on the screen.
    drawn: Vec<usize>,
    frame: usize,
}

impl Screen {
    pub fn new() -> Self {
        Self {
            is_live: is_interactive(&io::stderr()),
            is_coloured: is_coloured(&io::stderr()),
            drawn: Vec::new(),
            frame: 0,
        }
    }

    /// Adds the news, and replaces the picture. One write, so that nothing flickers.
    pub fn show(&mut self, now: u64, news: &[News], picture: Option<(String, Vec<Vec<String>>)>) {
        let (Width(width), Height(height)) = terminal_size_of(io::stderr()).unwrap_or((Width(80), Height(24)));
        let width = usize::from(width).max(2);
        // A window that has been narrowed has wrapped what was drawn.
        let mut text = match self.drawn.drain(..).map(|row| row.div_ceil(width).max(1)).sum() {
            0usize => String::new(),
            rows => format!("\r\x1b[{rows}A\x1b[J"),
        };
        let clock = format!("{:02}:{:02}", now / 60, now % 60);
        for news in news.iter().filter(|news| !(self.is_live && news.is_pictured)) {
            text += &format!("{clock} {} {}\n", news.mark.sign(self.is_coloured), one_line(&news.text));
        }
        if let Some((heading, nodes)) = picture.filter(|_| self.is_live) {
            self.frame = (self.frame + 1) % SPINNER.len();
            let heading = format!("{clock} {} {}", SPINNER[self.frame], one_line(&heading));
            for row in [heading].into_iter().chain(node_rows(nodes, usize::from(height).saturating_sub(3))) {
                let row = fit(&row, width - 1);
                self.drawn.push(row.len());
                text.extend(row.into_iter().chain(['\n']));
            }
        }
        let _ = io::stderr().write_all(text.as_bytes());
    }
}

/// The cursor cannot go back to a row that has scrolled away, so the picture must fit the window.
fn node_rows(mut nodes: Vec<Vec<String>>, room: usize) -> Vec<String> {
    let hidden = nodes.drain(room.min(nodes.len())..).count();
    nodes.iter_mut().flatten().for_each(|cell| *cell = one_line(cell));
    let more = (hidden > 0).then(|| format!("and {hidden} more"));
    table(&nodes).lines().chain(more.as_deref()).map(|row| format!("{MARGIN}{row}")).collect()
}

/// At most `width` characters, each one column wide.
fn fit(row: &str, width: usize) -> Vec<char> {
    let mut row = Vec::from_iter(row.chars().map(|c| if c.is_ascii() || SPINNER.contains(&c) { c } else { '?' }));
    if row.len() > width {
        row.truncate(width - 1);
        row.push('…');
    }
    row
}
