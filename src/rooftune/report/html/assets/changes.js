// The run against its baseline.

const TONES = { slower: "bad", faster: "good", added: "warn", removed: "info", moved: "info" };

const verdictChip = (verdict, text) => el(`span.chip.${TONES[verdict] ?? "quiet"}`, text || verdict);
const changeChip = (change) => change && verdictChip(change.verdict, change.cells[3]);

/** The change as a bar from the middle, over a band for the noise. Half the width stands for a factor of `reach`. */
function changeBar({ change, noise, verdict }, reach) {
  if (change == null) return "";
  const place = (share) => 50 + 50 * Math.min(Math.max(Math.log(Math.max(1 + share, 1e-9)) / Math.log(reach), -1), 1);
  const span = (kind, from, to) =>
    el(`span.${kind}`, { style: { left: `${Math.min(from, to)}%`, width: `${Math.abs(to - from)}%` } });
  return el(
    "span.swing",
    span("band", place(-noise), place(noise)),
    span(TONES[verdict] ?? "quiet", 50, place(change)),
  );
}

function causesOf(change) {
  const removed =
    change.findings_removed.length > 0 &&
    el("p", `Findings that no longer apply: ${change.findings_removed.join(", ")}.`);
  const words = [
    change.findings_added.length > 0 && el("h3", "New findings"),
    change.findings_added.map((finding) =>
      findingBlock(
        finding,
        currentRun().kernels.find(({ name }) => name === change.name),
      ),
    ),
    removed,
    change.remarks.map((remark) => hint(remark)),
  ]
    .flat()
    .filter(Boolean);
  const moves = change.moves.length > 0 && plainTable(["Metrics that changed", "Base", "New", "Change"], change.moves);
  const nothing =
    ["slower", "faster"].includes(change.verdict) && hint("None of the metrics that both runs have changed notably.");
  return card(
    [nameOf(change), ` ${change.headline}`],
    null,
    words.length || moves ? columns(words.length > 0 && el("div", words), moves) : nothing,
  );
}

function changeTable(label, heading, changes, choose) {
  const reach = Math.max(
    1.25,
    ...changes.filter((each) => each.change > -1).map((each) => Math.max(1 + each.change, 1 / (1 + each.change))),
  );
  const cell = (label, position, value, csv) => ({ label, value, csv, show: (change) => change.cells[position] });
  return new Table({
    label,
    rows: changes,
    text: (change) => `${change.name} ${change.verdict}`,
    choose,
    columns: [
      nameColumn(heading),
      cell("Launches", 0, (change) => change.dispatches, "dispatches"),
      cell("Base", 1, (change) => change.base_ns, "base_ns"),
      cell("New", 2, (change) => change.new_ns, "new_ns"),
      cell("Change", 3, (change) => change.change, "change"),
      cell("Noise", 4, (change) => change.noise, "noise"),
      {
        label: "Against the noise",
        value: (change) => change.noise && change.change / change.noise,
        csv: "change_over_noise",
        show: (change) => changeBar(change, Math.min(reach, 4)),
      },
      figureColumn("Adds", "cost_ns", (time) => (time > 0 ? "+" : "") + duration(time)),
      {
        label: "Verdict",
        value: (change) => change.verdict,
        show: (change) => el(`span.chip.${TONES[change.verdict] ?? "quiet"}`, change.verdict),
        words: true,
      },
    ],
  });
}

function changeCard(title, table, about) {
  const tools = [table.searchBox(`Search ${title.toLowerCase()}`), table.csvButton("changes.csv")];
  return card(title, tools, el(".short-table", table.node), about && hint(about));
}

VIEWS.push({
  id: "changes",
  label: "Changes",
  has: (run) => run.diff,
  draw(run, kernel) {
    const { changes, splits, kinds, baseline, summary, notes, has_steps: hasSteps } = run.diff;
    const causes = el(".causes");
    const explain = (change) => {
      for (const table of [inside, outside]) table.mark(change);
      fill(causes, causesOf(change));
    };
    const choose = (change) => {
      const position = run.kernels.findIndex((each) => each.name === change.name);
      note(position >= 0 ? kernelChoice(position) : { change: changes.indexOf(change) });
      explain(change);
    };
    const isOutside = (change) => hasSteps && !change.in_steps;
    const inside = changeTable(
      "Changes",
      "Kernel",
      changes.filter((each) => !isOutside(each)),
      choose,
    );
    const outside = changeTable("Outside the steps", "Kernel", changes.filter(isOutside), choose);
    explain(
      changes[state.change] ||
        (state.hasChosen && changes.find((change) => change.name === kernel?.name)) ||
        changes[0],
    );
    requestAnimationFrame(() => [inside, outside].forEach((table) => table.reveal()));
    const byKind = kinds.length > 0 && plainTable(["Kind of step", "Base", "New", "Change", "Noise"], kinds);
    const about = `Calls and times are those of ${hasSteps ? "one step" : "the whole run"}. The grey band is the noise.`;
    return [
      card(`Against ${baseline}`, null, el("p.summary", summary), byKind, notes.length > 0 && hint(notes.join(" "))),
      changeCard("Kernels", inside, about),
      causes,
      ...splits.map(({ title, changes }) => changeCard(title, changeTable(title, "Name", changes))),
      changes.some(isOutside) &&
        changeCard("Outside the steps", outside, "Calls and times are those of the whole run."),
    ];
  },
});
