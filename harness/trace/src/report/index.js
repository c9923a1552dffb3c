const failed = data.filter((run) => !run.passed);
setTitle(`${data.length - failed.length} passed, ${failed.length} failed`);
for (const run of [...failed, ...data.filter((run) => run.passed)]) {
  const name = element(run.page ? "a" : "span", "", run.scenario);
  if (run.page) name.href = `./${encodeURIComponent(run.page)}`;
  const badge = element("span", `badge ${run.passed ? "good" : "bad"}`, run.passed ? "Passed" : "Failed");
  const about = element("td", "wide", name, element("div", "dim", run.description));
  byId("runs").append(element("tr", "", element("td", "", badge), about, element("td", "wide dim", run.verdict)));
}
