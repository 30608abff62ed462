"""Write a copy of the course for students, which installs by itself and holds no solutions.

With neither --lessons nor --project, it has every lesson and the whole project.
"""

import argparse
import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator
from importlib.util import find_spec
from pathlib import Path

from catalogue import (
    COURSE,
    PROJECT,
    PYTEST_INI,
    STAGES,
    TASKS,
    Task,
    add_task_options,
    chosen,
    is_hidden,
)
from installing import BuildError, write_requirements
from notebooks import write_notebook
from references import reference

#: "answers" covers wrong_answers.py and answers.md.
SECRET = ("solution", "answers")
#: Nothing else, because an editor's backup or a cached .pyc may hold a solution too.
HANDED_OUT = {".py", ".png", ".svg", ".jpg", ".jpeg", ".gif", ".webp"}
GRADING = [COURSE / "conftest.py", *COURSE.glob("grading/*.py")]
DOCS = COURSE.parent / "docs"
TOUR = [DOCS / "tour.md", DOCS / "images" / "architecture.svg"]


def files_of(task: Task) -> Iterator[tuple[Path, str]]:
    """The files in a task's folder that give no answer away, each with its path inside it."""
    for file in sorted(task.folder.rglob("*")):
        inside = file.relative_to(task.folder).as_posix()
        secret = any(word in inside.casefold() for word in SECRET) or "/." in f"/{inside}"
        if file.is_file() and not secret and "__pycache__" not in inside:
            yield file, inside


def copy(files: Iterable[Path], folder: Path, root: Path = COURSE) -> None:
    for file in files:
        target = folder / file.relative_to(root)
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, target)


def write_handout(folder: Path, tasks: list[Task], released: list[int]) -> None:
    copy([COURSE / "README.md", *GRADING], folder)
    shutil.copyfile(COURSE.parent / "LICENSE", folder / "LICENSE")
    copy(TOUR, folder, DOCS)
    (folder / "pytest.ini").write_text(PYTEST_INI, encoding="utf-8")
    write_requirements(folder, "[plot]")
    for task in tasks:
        for file, inside in files_of(task):
            if is_hidden(inside):
                print(f"Kept back {task.name}/{inside}")
            elif file.suffix.lower() in HANDED_OUT or inside == "README.md":
                copy([file], folder)
        if (lesson := folder / task.name / "lesson.py").exists() and find_spec("jupytext"):
            write_notebook(lesson, lesson.with_suffix(".ipynb"))
    if released or set(tasks) & set(STAGES.values()):
        copy([PROJECT / "README.md"], folder)
    if STAGES[1] in tasks:  # a later handout, unpacked over the first, must not replace their work
        copy([STAGES[1].stub], folder)
    for stage in released:
        file = folder / "project" / "references" / f"stage_{stage}.py"
        file.parent.mkdir(exist_ok=True)
        file.write_text(reference(stage), encoding="utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="a new or empty folder")
    add_task_options(parser)
    parser.add_argument(
        "--release",
        nargs="+",
        type=int,
        choices=list(STAGES),
        default=[],
        metavar="STAGE",
        help="add the project's reference answer, as it stands at the end of these stages",
    )
    args = parser.parse_args()
    tasks = chosen(args) or ([] if args.release else TASKS)
    try:
        if args.folder.exists() and any(args.folder.iterdir()):
            parser.error(f"{args.folder} is not empty, and may hold someone's work")
        with tempfile.TemporaryDirectory() as draft:  # so that a failure leaves no half handout
            write_handout(Path(draft, "handout"), tasks, args.release)
            shutil.copytree(Path(draft, "handout"), args.folder, dirs_exist_ok=True)
    except (OSError, BuildError) as error:
        parser.error(f"cannot write the handout: {error}")
    stages = len(set(tasks) & set(STAGES.values()))
    print(f"Wrote {len(tasks) - stages} of the lessons and {stages} stages to {args.folder}")
    if args.release:
        print(f"It holds the project's answer up to stage {max(args.release)}.")
    if len(tasks) > stages and not find_spec("jupytext"):
        print("It has no notebooks. For those, first `pip install jupytext`.", file=sys.stderr)


if __name__ == "__main__":
    main()
