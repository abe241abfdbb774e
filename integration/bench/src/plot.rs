//! Figures by message size, drawn as SVG with two logarithmic axes.

use crate::row::{Figure, size_name};
use crate::runner::Results;
use crate::statistics::Spread;

const LEFT: f64 = 80.0;
const RIGHT: f64 = 560.0;
const TOP: f64 = 40.0;
const BOTTOM: f64 = 360.0;
const COLOURS: [&str; 6] = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#555555"];

pub struct Plot {
    /// The file's name, without `.svg`.
    pub name: &'static str,
    title: &'static str,
    sizes: Vec<usize>,
    /// Each curve has a figure for each size.
    curves: Vec<(&'static str, Vec<Figure>)>,
}

/// Places values on a logarithmic axis.
struct Axis {
    values: (f64, f64),
    pixels: (f64, f64),
}

impl Axis {
    fn place(&self, value: f64) -> f64 {
        let fraction = (value / self.values.0).ln() / (self.values.1 / self.values.0).ln();
        (self.pixels.0 + fraction * (self.pixels.1 - self.pixels.0)).round()
    }
}

impl Plot {
    /// `sizes` ascend, and there are at least two.
    pub fn new(name: &'static str, title: &'static str, sizes: &[usize]) -> Self {
        Self { name, title, sizes: sizes.to_vec(), curves: Vec::new() }
    }

    pub fn curve(mut self, label: &'static str, figure: impl Fn(usize) -> Figure) -> Self {
        self.curves.push((label, self.sizes.iter().map(|&size| figure(size)).collect()));
        self
    }

    pub fn figures(&self) -> impl Iterator<Item = &Figure> {
        self.curves.iter().flat_map(|(_, figures)| figures)
    }

    pub fn draw(&self, results: &Results) -> String {
        let median = |figure| Spread::of(results.samples(figure)).map(|spread| spread.median);
        let powers = || self.figures().filter_map(median).filter(|&v| v > 0.0).map(f64::log10);
        let lowest = powers().reduce(f64::min).unwrap_or(0.0).floor() as i32;
        let highest = powers().reduce(f64::max).unwrap_or(0.0).floor() as i32 + 1;
        let sizes = (self.sizes[0] as f64, self.sizes[self.sizes.len() - 1] as f64);
        let across = Axis { values: sizes, pixels: (LEFT, RIGHT) };
        let up = Axis { values: (10f64.powi(lowest), 10f64.powi(highest)), pixels: (BOTTOM, TOP) };

        let mut parts = vec![text(LEFT, TOP - 16.0, "start", "black", self.title)];
        parts.extend(self.grid(&across, &up, lowest..=highest));
        for (index, (label, figures)) in self.curves.iter().enumerate() {
            let colour = COLOURS[index % COLOURS.len()];
            let points = self.sizes.iter().zip(figures).filter_map(|(&size, figure)| {
                Some((across.place(size as f64), up.place(median(figure)?)))
            });
            parts.push(line(points, colour, 2));
            parts.push(text(
                RIGHT + 16.0,
                TOP + 12.0 + 20.0 * index as f64,
                "start",
                colour,
                label,
            ));
        }
        format!(
            "<svg xmlns=\"http://www.w3.org/2000/svg\" viewBox=\"0 0 780 400\" \
             font-family=\"sans-serif\" font-size=\"12\">\n\
             <rect width=\"780\" height=\"400\" fill=\"white\"/>\n{}\n</svg>\n",
            parts.join("\n")
        )
    }

    fn grid(&self, across: &Axis, up: &Axis, powers: impl Iterator<Item = i32>) -> Vec<String> {
        let mut parts = Vec::new();
        for &size in &self.sizes {
            let x = across.place(size as f64);
            parts.push(line([(x, TOP), (x, BOTTOM)], "#dddddd", 1));
            parts.push(text(x, BOTTOM + 18.0, "middle", "black", &size_name(size)));
        }
        let Some(unit) = self.figures().next().map(|figure| figure.unit) else { return parts };
        for value in powers.map(|power| 10f64.powi(power)) {
            let y = up.place(value);
            parts.push(line([(LEFT, y), (RIGHT, y)], "#dddddd", 1));
            parts.push(text(LEFT - 6.0, y + 4.0, "end", "black", &unit.show(value)));
        }
        parts
    }
}

fn line(points: impl IntoIterator<Item = (f64, f64)>, colour: &str, width: u32) -> String {
    let points: Vec<_> = points.into_iter().map(|(x, y)| format!("{x},{y}")).collect();
    let points = points.join(" ");
    format!(r#"<polyline points="{points}" fill="none" stroke="{colour}" stroke-width="{width}"/>"#)
}

fn text(x: f64, y: f64, anchor: &str, colour: &str, words: &str) -> String {
    format!(r#"<text x="{x}" y="{y}" text-anchor="{anchor}" fill="{colour}">{words}</text>"#)
}
