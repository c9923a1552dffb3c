//! The live view: the latest reading, four graphs and the last changes of state.

use std::collections::VecDeque;
use std::time::Duration;

use anstyle::AnsiColor;
use egpusim_admin::{Device, Metrics, state_text};
use egpusim_driver::{Change, Status};
use ratatui::crossterm::event::{self, Event, KeyCode, KeyModifiers};
use ratatui::crossterm::terminal;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::Layout;
use ratatui::style::{Color, Stylize};
use ratatui::text::{Line, Span};
use ratatui::widgets::{Block, Paragraph, RenderDirection, Sparkline};
use ratatui::{DefaultTerminal, Frame};

use super::{COLUMNS, Screen, WIDTHS, row};
use crate::failure::Result;
use crate::machine::Machine;
use crate::status::{Report, state_style, temperature_style};

/// More readings than any terminal is wide.
const KEPT_READINGS: usize = 512;
const CHANGES_SHOWN: u16 = 4;

pub struct View {
    terminal: DefaultTerminal,
    picture: Picture,
}

struct Picture {
    title: String,
    summary: Vec<Line<'static>>,
    graphs: [Graph; 4],
    changes: Vec<Line<'static>>,
}

struct Graph {
    name: &'static str,
    unit: &'static str,
    top: u64,
    colour: Color,
    /// Newest first.
    readings: VecDeque<u64>,
}

/// Whether the terminal has room for graphs.
pub fn fits() -> bool {
    terminal::size().is_ok_and(|(columns, rows)| columns >= 72 && rows >= 18)
}

impl View {
    pub fn open(machine: &Machine) -> Result<Self> {
        let device = Device::on(&machine.gpu);
        let title = device.as_ref().map(|it| format!(" {}, {} ", it.name, it.connection));
        let watts = device.map_or(1, |device| device.power_budget_watts.into());
        let graph =
            |name, unit, top, colour| Graph { name, unit, top, colour, readings: VecDeque::new() };
        let graphs = [
            graph("Temperature", "°C", 100, Color::Green),
            graph("Power", " W", watts, Color::Magenta),
            graph("GPU load", "%", 100, Color::Cyan),
            graph("Link use", "%", 100, Color::Blue),
        ];
        let picture =
            Picture { title: title.unwrap_or_default(), summary: vec![], graphs, changes: vec![] };
        Ok(Self { terminal: ratatui::try_init()?, picture })
    }

    fn draw(&mut self) -> Result {
        self.terminal.draw(|frame| self.picture.draw(frame))?;
        Ok(())
    }
}

impl Drop for View {
    fn drop(&mut self) {
        ratatui::restore();
    }
}

impl Screen for View {
    fn show(&mut self, machine: &Machine, status: Status, metrics: &Metrics) -> Result {
        let changes =
            machine.gpu.changes_after(status.changes.saturating_sub(CHANGES_SHOWN.into()));
        self.picture.update(status, metrics, &changes);
        self.draw()
    }

    /// The terminal is raw, so Ctrl-C comes as a key.
    fn wait(&mut self, time: Duration) -> Result<bool> {
        match event::poll(time)?.then(event::read).transpose()? {
            Some(Event::Key(key)) => {
                let is_interrupt =
                    key.code == KeyCode::Char('c') && key.modifiers == KeyModifiers::CONTROL;
                Ok(!is_interrupt && !matches!(key.code, KeyCode::Char('q') | KeyCode::Esc))
            }
            Some(Event::Resize(..)) => self.draw().map(|()| true),
            _ => Ok(true),
        }
    }
}

impl Picture {
    fn update(&mut self, status: Status, metrics: &Metrics, changes: &[Change]) {
        let Report { state, health, .. } = Report::new(status, metrics);
        let sensors = metrics.sensors.unwrap_or_default();
        self.summary = vec![
            Line::from(row(&COLUMNS, COLUMNS[WIDTHS.len()])).bold(),
            Span::from(row(&health.cells(), "")) + state.fg(colour(state_style(status.state))),
            format!(" Clock {} MHz, fan {}%", sensors.clock_mhz, sensors.fan_percent).into(),
        ];
        let link = f64::from(health.bandwidth_utilization) * 100.0;
        let readings = [sensors.celsius, sensors.watts, sensors.utilization_percent.into(), link];
        for (graph, reading) in self.graphs.iter_mut().zip(readings) {
            graph.readings.push_front(reading.round() as u64);
            graph.readings.truncate(KEPT_READINGS);
        }
        self.graphs[0].colour = colour(temperature_style(health.temperature));
        let line = |Change { time, state, text, .. }: &Change| {
            let line = format!("{:10.3} s  {}: {text}", time.as_secs_f64(), state_text(*state));
            Line::from(line).fg(colour(state_style(*state)))
        };
        self.changes = changes.iter().map(line).collect();
    }

    fn draw(&self, frame: &mut Frame<'_>) {
        let [top, upper, lower, bottom] =
            Layout::vertical([Length(5), Fill(1), Fill(1), Length(CHANGES_SHOWN + 2)])
                .areas(frame.area());
        let summary = Block::bordered().title(self.title.as_str());
        frame.render_widget(Paragraph::new(self.summary.clone()).block(summary), top);
        let cells = [upper, lower].map(|row| Layout::horizontal([Fill(1); 2]).areas::<2>(row));
        for (graph, &area) in self.graphs.iter().zip(cells.as_flattened()) {
            let latest = graph.readings.front().copied().unwrap_or(0);
            let block = Block::bordered().title(format!(" {} {latest}{} ", graph.name, graph.unit));
            let bars = Sparkline::default().data(graph.readings.iter().copied()).max(graph.top);
            let bars = bars.direction(RenderDirection::RightToLeft).style(graph.colour);
            frame.render_widget(bars.block(block), area);
        }
        let changes = Block::bordered().title(" Events ").title_bottom(" q quits ");
        frame.render_widget(Paragraph::new(self.changes.clone()).block(changes), bottom);
    }
}

fn colour(style: anstyle::Style) -> Color {
    match style.get_fg_color() {
        Some(anstyle::Color::Ansi(AnsiColor::Green)) => Color::Green,
        Some(anstyle::Color::Ansi(AnsiColor::Yellow)) => Color::Yellow,
        _ => Color::Red,
    }
}
