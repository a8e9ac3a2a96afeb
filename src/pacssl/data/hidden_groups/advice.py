"""The message about hidden groups: the evidence for them, and the setting that names them."""

import json
import shlex

from pacssl.data.groups import BURST_COLUMN
from pacssl.data.hidden_groups.groupings import Grouping
from pacssl.data.hidden_groups.search import MANY_GROUPS, Finding, GroupSearch
from pacssl.data.image_table import ImageTable
from pacssl.utils.text import format_list


def describe_hidden_groups(table: ImageTable, grouped_by: str | None) -> str | None:
    """Search a table for groups that are not named, and return a message if there are any.

    `grouped_by` is the column or pattern by which the user has grouped the images so far, if any.
    """
    search = GroupSearch(table)
    findings = search.find(table.units, are_groups=table.has_groups)
    if not findings:
        return None
    # Grouping by visit is not enough if a patient has several visits. So offer a grouping only if
    # a second search, with its groups as the units, finds nothing more.
    solution = next((f for f in findings if f.grouping and not search.find(f.grouping.codes)), None)
    evidence = _describe_evidence(solution or findings[0], table, grouped_by)
    remedy = _describe_remedy(solution, findings, table, grouped_by)

    sentences = [f"The data has groups that are not named: {evidence}."]
    if table.nesting and any(f.grouping and f.grouping.in_folders for f in findings):
        sentences.append(table.nesting)
    sentences += [
        f"A certificate that ignores the groups does not hold for new ones, so {remedy}.",
        "If the images are independent all the same, set `independent: true`.",
    ]
    if solution and solution.grouping:
        too_few = solution.grouping.count_values() < MANY_GROUPS
        if too_few:
            sentences.append(
                "So few groups give a weak certificate or none, so collect more of them."
            )
        others = [
            _describe_value(f)
            for f in findings
            if f is not solution and f.grouping and f.grouping.kind.is_identifier
        ]
        if others and (too_few or not solution.alike_in):
            sentences.append(f"Images also share values like {format_list(others, 3)}.")
    return " ".join(sentences)


def _describe_evidence(finding: Finding, table: ImageTable, grouped_by: str | None) -> str:
    """Name two images and say what they share."""
    text = " and ".join(table.names[row] for row in finding.example)
    if grouped_by:
        text += f", of different groups by {grouped_by},"
    text += " follow each other" if finding.by_order else f" share {_describe_value(finding)}"
    if finding.alike_in:
        alike = "look alike" if finding.alike_in == "look" else f"share their {finding.alike_in}"
        text += f", and such images also {alike}, far beyond chance"
    if finding.grouping:
        text += f" ({len(table):,} images in {finding.grouping.count_values():,} groups)"
    return text


def _describe_value(finding: Finding) -> str:
    """Quote the value that the two rows of a finding's example share."""
    grouping = finding.grouping
    assert grouping
    value = grouping.values[finding.example[0]]
    if grouping.pattern:
        return f'"{value}" in their {grouping.column or "names"}'
    if grouping.column == BURST_COLUMN:
        return "a burst of shots, by their EXIF times"
    return f'the {grouping.column} "{value}"'


def _describe_remedy(
    solution: Finding | None, findings: list[Finding], table: ImageTable, grouped_by: str | None
) -> str:
    grouping = solution.grouping if solution else None
    if grouping:
        remedy = _describe_settings(grouping)
    else:
        values = list(dict.fromkeys(_describe_value(f) for f in findings if not f.by_order))
        connected = f"share a value like {format_list(values)}" if values else "belong together"
        remedy = f"set `group` to a new column that joins all images which {connected}"
    if table.look_kind == "embedding":  # these have no columns, and an array names their groups
        remedy = "name each row's group in `groups`" + (f", or {remedy}" if grouping else "")
    if grouped_by:
        remedy = f"remove your present setting for groups and {remedy}"
    if solution and solution.by_order:
        remedy += ", which groups the files in blocks of consecutive numbers"
    return remedy


def _describe_settings(grouping: Grouping) -> str:
    """Spell out the flags and the config keys that give a grouping, ready to be pasted."""
    flags, entries = [], []
    for key, value in {"group": grouping.column, "group_pattern": grouping.pattern}.items():
        if value:
            joint = "=" if value.startswith("-") else " "  # or it would be read as another flag
            flags.append(f"--{key.replace('_', '-')}{joint}{shlex.quote(value)}")
            entries.append(f"{key}: {json.dumps(value, ensure_ascii=False)}")
    remedy = f"pass {' '.join(flags)} (in a config, {' and '.join(entries)})"
    if not grouping.pattern and not all(grouping.values):
        return f"give each of its empty cells a value of its own, and {remedy}"
    return remedy
