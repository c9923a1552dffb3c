// The rest of a run's page.

function showHeader({ facts, end, problems }) {
  const { verdict } = facts;
  setTitle(facts.description.trim() || "A run with no description");
  const [word, tone] = !verdict ? ["Cut off", "warn"] : verdict.passed ? ["Passed", "good"] : ["Failed", "bad"];
  Object.assign(byId("badge"), { textContent: word, className: `badge ${tone}` });
  byId("outcome").textContent = verdict?.outcome ?? "the trace ends before its run did";
  const shown = {
    Link: facts.link,
    GPU: facts.gpus > 1 ? `${facts.gpus} × ${facts.gpu}` : facts.gpu,
    Simulated: formatTime(end),
    Seed: facts.seed,
    Digest: verdict?.digest ?? "none",
    Release: facts.release,
  };
  for (const [name, value] of Object.entries(shown)) {
    byId("facts").append(element("div", "", element("dt", "", name), element("dd", "", value)));
  }
  byId("problems").append(...problems.map((problem) => element("li", "", problem)));
}

function showEvents({ events, eventsLeftOut, facts }, timeline) {
  const toneOf = ({ source, class: level }) =>
    source === "fault" || level === "violation" ? "bad" : level === "finding" ? "warn" : ({ driver: "busy", workload: "good" })[source] ?? "off";
  const rows = events.map((event) => {
    const source = facts.gpus > 1 ? `${event.source} ${event.gpu}` : event.source;
    const tag = element("td", "", element("span", `tag ${toneOf(event)}`, source));
    const time = element("td", "number dim", `${(event.time / 1e9).toFixed(6)} s`);
    const row = Object.assign(element("tr", "", time, tag, element("td", "wide", event.text)), { tabIndex: 0 });
    row.onclick = () => {
      timeline.mark(event.time, Math.min((timeline.to - timeline.from) / 2, 20e6));
      byId("timeline").scrollIntoView({ block: "center", behavior: "smooth" });
    };
    row.onkeydown = ({ key }) => (key === "Enter" ? row.click() : undefined);
    return row;
  });
  byId("events").append(...rows);
  byId("filter").oninput = ({ target }) => {
    rows.forEach((row) => (row.hidden = !row.textContent.toLowerCase().includes(target.value.toLowerCase())));
  };
  byId("left-out").hidden = eventsLeftOut === 0;
  byId("left-out").textContent = `${eventsLeftOut} later events are left out. \`egpusim trace show\` has them all.`;
}

function showTimeline(run) {
  const timeline = new Timeline(byId("timeline"), run, ({ from, to }) => {
    const step = (to - from) / 1000;
    Object.assign(byId("range").dataset, { from, to });
    byId("range").value = `${formatTime(from, step)} to ${formatTime(to, step)}`;
  });
  const starts = timeline.faults.map(([start]) => start).sort((a, b) => a - b);
  byId("zoom-in").onclick = () => timeline.zoom(0.5);
  byId("zoom-out").onclick = () => timeline.zoom(2);
  byId("whole").onclick = () => timeline.show(0, timeline.end);
  byId("next-fault").disabled = starts.length === 0;
  byId("next-fault").onclick = () => timeline.mark(starts.find((start) => start > timeline.marked) ?? starts[0], 5e6);
  return timeline;
}

showHeader(data);
showEvents(data, showTimeline(data));
byId("scenario").textContent = data.facts.scenario;
for (const [name, count] of data.counters) {
  const cells = [element("td", "wide", name), element("td", "number", count.toLocaleString("en"))];
  byId("counters").append(element("tr", count === 0 ? "dim" : "", ...cells));
}
