"""Wide tables as LaTeX. They need the packages booktabs, graphicx and longtable."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from fedaudit.errors import printable
from fedaudit.report.paper.wide import WideTable

_MOST_ROWS_ON_A_PAGE = 45
_ESCAPES = str.maketrans(
    {
        **{letter: f"\\{letter}" for letter in "#$%&_{}"},
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        '"': r"\textquotedbl{}",
        "`": r"\textasciigrave{}",
        # At the start of a row, these would be read as options of the command that ends the row before.
        **{letter: f"{{{letter}}}" for letter in "[*("},
        # Two hyphens would become one dash.
        "-": "-{}",
        "\N{NO-BREAK SPACE}": "~",
        # pdfLaTeX has no Greek letters in text.
        "χ": r"$\chi$",
        "δ": r"$\delta$",
        "ε": r"$\varepsilon$",
    }
)


def escaped(text: str) -> str:
    """LaTeX that prints the text as it is."""
    return printable(text).translate(_ESCAPES)


def to_latex(table: WideTable, name: str) -> str:
    """A float that shrinks to the width of the text if it must, or a longtable if it would not fit on a page."""
    alignment = "l" * len(table.row_names) + "r" * len(table.columns)
    caption = rf"\caption{{{escaped(table.caption)}}}\label{{tab:{name}}}"
    head = [r"\toprule", *_headers(table), r"\midrule"]
    if len(table.rows) > _MOST_ROWS_ON_A_PAGE:
        lines = [
            rf"\begingroup\scriptsize\setlength{{\tabcolsep}}{{3pt}}\begin{{longtable}}{{{alignment}}}",
            rf"{caption}\\",
            *[*head, r"\endfirsthead"],
            *[*head, r"\endhead"],
            *_body(table, repeats_names=True),
            r"\bottomrule",
            r"\end{longtable}\endgroup",
        ]
    else:
        lines = [
            r"\begin{table}[htbp]",
            r"\centering\small\setlength{\tabcolsep}{4pt}\setlength{\belowcaptionskip}{6pt}",
            caption,
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{{alignment}}}",
            *head,
            *_body(table, repeats_names=False),
            r"\bottomrule",
            r"\end{tabular}}",
            r"\end{table}",
        ]
    return "\n".join(lines) + "\n"


def document(inputs: Sequence[str]) -> str:
    """A whole document that shows these files, each on a new page."""
    lines = [
        r"\documentclass[a4paper]{article}",
        r"\usepackage[T1]{fontenc}",
        r"\usepackage[margin=18mm]{geometry}",
        r"\usepackage{booktabs,graphicx,longtable}",
        r"\setlength{\LTcapwidth}{\linewidth}",
        r"\begin{document}",
        *(rf"\input{{{name}}}\clearpage" for name in inputs),
        r"\end{document}",
    ]
    return "\n".join(lines) + "\n"


def _headers(table: WideTable) -> Iterator[str]:
    """A line of groups with a rule under each, if there are groups, and then a line of the columns' own names."""
    cells = [""] * len(table.row_names)
    rules = []
    last = len(table.row_names)
    for group, members in groupby(table.columns, key=lambda column: column[0]):
        span = len(list(members))
        cells.append(rf"\multicolumn{{{span}}}{{c}}{{{escaped(group)}}}")
        if group:
            rules.append(rf"\cmidrule(lr){{{last + 1}-{last + span}}}")
        last += span
    if rules:
        yield _row(cells)
        yield "".join(rules)
    yield _row([*map(escaped, table.row_names), *(_stacked(column) for _, column in table.columns)])


def _stacked(header: str) -> str:
    """A unit goes under its header, which keeps the column narrow."""
    if not header.endswith(" (%)"):
        return escaped(header)
    name = header.removesuffix(" (%)")
    return rf"\shortstack[r]{{{escaped(name)}\\(\%)}}"


def _body(table: WideTable, repeats_names: bool) -> Iterator[str]:
    """Unless ``repeats_names``, the names that a row shares with the one above are left out."""
    above: tuple[str, ...] = ()
    for row in table.rows:
        names = []
        for end, name in enumerate(row, 1):
            is_as_above = row[:end] == above[:end] and not repeats_names
            names.append("" if is_as_above else escaped(name))
        yield _row([*names, *(f"${number}$" if number else "--" for number in table.printed(row))])
        above = row


def _row(cells: Sequence[str]) -> str:
    return " & ".join(cells) + r" \\"
