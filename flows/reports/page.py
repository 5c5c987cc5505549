"""`card show STUDY --html`: the trade-off view as one file that loads nothing."""

from importlib.resources import files
from pathlib import Path

import jinja2

from card.errors import UserError
from card.records import staged
from flows.reports import style
from flows.reports.recommendation import conditions, is_provisional, one_token_trials, recommend, tie_note
from flows.reports.trade_off import Landscape, chart
from flows.workspace.registry import Registry
from flows.workspace.studies import Study
from sweeps.selection import Rule
from sweeps.trial import Trial


def write_page(study: Study, trials: list[Trial], rule: Rule, path: Path) -> None:
    if path.suffix.lower() not in (".html", ".htm") or path.is_dir() or not path.parent.is_dir():
        raise UserError(f"{path} must be a file that ends in .html, in a folder that exists.")
    own = Landscape(study.name, trials)
    if not own.front:
        raise UserError(f"The study {study.name} has no finished decoding trial to chart yet.")
    try:
        advice = recommend(trials, rule)
        chosen, sentences = advice.trial, [advice.sentence + tie_note(advice.ties), advice.baseline_note]
    except UserError as error:
        chosen, sentences = None, [str(error)]
    promoted = {alias: trials[number] for alias, number in Registry(study.workspace).promoted_from(study.name).items()}
    grid = {"gridcolor": f"{style.GREY}33", "zerolinecolor": f"{style.GREY}66", "automargin": True}
    figure = chart(own, chosen, rule.limit(trials), promoted).update_layout(
        template="none", paper_bgcolor="rgba(0,0,0,0)", plot_bgcolor="rgba(0,0,0,0)", xaxis=grid, yaxis=grid
    )
    listed = *own.front, *filter(None, [chosen]), *one_token_trials(trials), *own.baselines
    template = jinja2.Template((files(__package__) / "page.html").read_text("utf-8"), autoescape=True)
    page = template.render(
        study=study,
        sentences=[*filter(None, sentences)],
        provisional=is_provisional(study, own.front),
        chart=figure.to_html(
            full_html=False, config={"displaylogo": False, "modeBarButtonsToRemove": ["sendChartToCloud"]}
        ),
        conditions=conditions(study, own.front[0]),
        trials={trial.number: trial for trial in listed}.values(),
        chosen=chosen,
        command=f"card promote {study.name} --budget {100 * rule.budget:g}%",
    )
    with staged(path) as draft:
        draft.write_text(page, "utf-8")
