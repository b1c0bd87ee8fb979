// Erasing a row from every version and view of its dataset.

import { ask } from "../../api.js";
import { h } from "../../dom.js";
import { confirm } from "../../forms.js";
import { note, show } from "../../parts.js";
import { count, message, number } from "../../words.js";
import { warningList } from "./changes.js";
import { datasetPath, route } from "./names.js";

const counts = ({ purged, derived }) =>
  `${count(purged.length, "record")} in its versions, and ${number(derived.length)} derived or in views`;

/** Erases the row to which a record belongs, if the steward agrees to what a dry run finds. */
export async function eraseRow(dataset, record) {
  const purge = (dry_run, unsearchable) =>
    ask(route(dataset, "/purge"), { json: { source: dataset.source, record, dry_run, unsearchable } });
  const [planned, all] = await Promise.all([purge(true, "keep"), ask("v1/datasets")]);
  const takeAll = h("input", { type: "checkbox" });
  const { schema } = all.find((one) => one.name === dataset.name && one.source === dataset.source) ?? {};
  const consequences = [
    `This site deletes ${counts(planned)}.`,
    schema &&
      !schema.primaryKey?.length &&
      "The dataset has no key. Every row with just these cells goes, and an earlier row that differs in any cell stays.",
    ...planned.warnings.map((text) => h("strong.wrong", message(text))),
    planned.unsearchable > 0 &&
      h("label", takeAll, ` Also erase all ${number(planned.unsearchable)} that cannot be searched`),
    "Every site that has received any of them is asked to erase it.",
    "This cannot be undone. Backups and downloads made before now still hold it.",
  ];
  if (!(await confirm(`Erase this row of ${dataset.name}?`, consequences, "Erase", "danger"))) return;
  const done = await purge(false, takeAll.checked ? "purge" : planned.unsearchable ? "keep" : undefined);
  show(
    datasetPath(dataset),
    note(
      done.warnings.length ? "warn" : "good",
      `The row is erased: ${counts(done)}`,
      warningList(done.warnings),
      !done.scrubbed &&
        h("p", "Traces are still on disk, as while a backup runs. The site keeps trying."),
      h(
        "p",
        "Remove it from your file too, or the next upload adds it again. ",
        h("a", { href: "#/erasure" }, "See who has confirmed the erasure."),
      ),
    ),
  );
}
