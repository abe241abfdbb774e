//! Draws a topology in SVG: a row for each level of switches, with the adapters at the bottom.

use std::collections::BTreeMap;
use std::fmt;

use softib_subnet::{Description, Role};

use crate::graph::Graph;

/// With more adapters than this, those of each switch share one box.
const MOST_SINGLE_ADAPTERS: usize = 64;
const LABEL_CHARACTERS: usize = 18;
const BOX_WIDTH: usize = 128;
const BOX_HEIGHT: usize = 28;
const COLUMN: usize = 140;
const MARGIN: usize = 16;

const STYLE: &str = "path{stroke:#7a8899;stroke-opacity:.55;fill:none}\
    rect{stroke:#34465c;fill:#dcebfa}.adapter rect{fill:#e4f4dd}\
    text{font:11px monospace;text-anchor:middle;fill:#16202b}";

/// Its `Display` is the SVG document.
pub struct Drawing {
    shapes: Vec<Shape>,
    /// The number of links between each pair of shapes.
    bundles: BTreeMap<(usize, usize), usize>,
    width: usize,
    height: usize,
}

#[derive(Default)]
struct Shape {
    title: String,
    level: usize,
    /// The nodes that it stands for.
    nodes: usize,
    x: usize,
    y: usize,
}

impl Drawing {
    pub fn of(description: &Description) -> Self {
        let graph = Graph::new(description);
        let (shapes, shape_of) = shapes(description, &graph);
        let mut bundles = BTreeMap::new();
        for link in &description.links {
            let [one, other] = link.ends.map(|end| shape_of[end.node]);
            *bundles.entry((one.min(other), one.max(other))).or_default() += 1;
        }
        let mut drawing = Self { shapes, bundles, width: 0, height: 0 };
        drawing.arrange();
        drawing
    }

    fn arrange(&mut self) {
        let top = self.shapes.iter().map(|shape| shape.level).max().unwrap_or(0);
        let mut rows = vec![Vec::new(); top + 1];
        self.shapes.iter().enumerate().for_each(|(index, shape)| rows[shape.level].push(index));
        let span = COLUMN * rows.iter().map(Vec::len).max().unwrap_or(0);
        let row_height = (span / 10).clamp(100, 600);
        (self.width, self.height) = (span + 2 * MARGIN, top * row_height + BOX_HEIGHT + 4 * MARGIN);
        for (level, row) in rows.iter().enumerate() {
            for (column, index) in row.iter().enumerate() {
                let shape = &mut self.shapes[*index];
                shape.x = MARGIN + (2 * column + 1) * span / (2 * row.len());
                shape.y = 2 * MARGIN + BOX_HEIGHT / 2 + (top - level) * row_height;
            }
        }
    }
}

/// The shapes, and each node's shape. Adapters are ordered by their switch, so few lines cross.
fn shapes(description: &Description, graph: &Graph<'_>) -> (Vec<Shape>, Vec<usize>) {
    let levels = graph.levels();
    let grouped = levels.iter().filter(|level| **level == 0).count() > MOST_SINGLE_ADAPTERS;
    let key = |node: usize| match levels[node] {
        0 => (0, graph.neighbors[node].first().copied(), if grouped { 0 } else { node }),
        level => (level, None, node),
    };
    let mut order: Vec<_> = (0..levels.len()).collect();
    order.sort_by_key(|node| key(*node));
    let (mut shapes, mut shape_of) = (Vec::new(), vec![0; levels.len()]);
    for group in order.chunk_by(|one, other| key(*one) == key(*other)) {
        group.iter().for_each(|node| shape_of[*node] = shapes.len());
        let node = &description.nodes[group[0]];
        let title = match &node.role {
            _ if group.len() > 1 => format!("{} adapters", group.len()),
            Role::Adapter { host, device } => format!("{} {device}", description.hosts[*host]),
            Role::Switch { .. } if node.description.is_empty() => node.guid.to_string(),
            Role::Switch { .. } => node.description.clone(),
        };
        shapes.push(Shape {
            title,
            level: levels[group[0]],
            nodes: group.len(),
            ..Shape::default()
        });
    }
    (shapes, shape_of)
}

impl fmt::Display for Drawing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { width, height, .. } = self;
        writeln!(
            f,
            r#"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}">"#
        )?;
        writeln!(
            f,
            r#"<style>{STYLE}</style><rect width="100%" height="100%" style="fill:white;stroke:none"/>"#
        )?;
        for ((one, other), links) in &self.bundles {
            write_bundle(f, &self.shapes[*one], &self.shapes[*other], *links)?;
        }
        self.shapes.iter().try_for_each(|shape| write_shape(f, shape))?;
        writeln!(f, "</svg>")
    }
}

/// Links within a row arch over it.
fn write_bundle(
    f: &mut fmt::Formatter<'_>,
    one: &Shape,
    other: &Shape,
    links: usize,
) -> fmt::Result {
    let thickness = 1 + links.div_ceil(one.nodes).ilog2();
    write!(f, r#"<path stroke-width="{thickness}" d="M{} {}"#, one.x, one.y)?;
    if one.y == other.y {
        let crest = one.y.saturating_sub(2 * BOX_HEIGHT);
        write!(f, "C{} {crest} {} {crest} ", one.x - BOX_WIDTH / 2, other.x + BOX_WIDTH / 2)?;
    } else {
        write!(f, "L")?;
    }
    writeln!(f, r#"{} {}"/>"#, other.x, other.y)
}

fn write_shape(f: &mut fmt::Formatter<'_>, shape: &Shape) -> fmt::Result {
    let class = if shape.level == 0 { "adapter" } else { "switch" };
    let (left, top) = (shape.x - BOX_WIDTH / 2, shape.y - BOX_HEIGHT / 2);
    let name = short_name(&shape.title);
    let mut label: String = name.chars().take(LABEL_CHARACTERS).collect();
    label.extend((label.len() < name.len()).then_some('…'));
    write!(f, r#"<g class="{class}"><title>{}</title>"#, escaped(&shape.title))?;
    write!(f, r#"<rect x="{left}" y="{top}" width="{BOX_WIDTH}" height="{BOX_HEIGHT}" rx="4"/>"#)?;
    writeln!(f, r#"<text x="{}" y="{}">{}</text></g>"#, shape.x, shape.y + 4, escaped(&label))
}

/// Managed switches describe themselves as `MF0;NAME:MODEL/U1`.
fn short_name(title: &str) -> &str {
    title.split_once(';').and_then(|(_, rest)| rest.split_once(':')).map_or(title, |(name, _)| name)
}

fn escaped(text: &str) -> String {
    let legal = text.replace(['\u{fffe}', '\u{ffff}'], " ");
    legal.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}
