"""What a whole-dataset step has fitted stays when images are added, so that the labels of the others stay too."""

from labelmill.storage import files
from labelmill.tasks.run import Run


def kept_from_before(run: Run, name: str, recipe: str) -> str | None:
    """The file that the published dataset was made with, if it still serves. It then enters this run's lineage."""
    lineage = run.published.index and run.published.index["lineage"]
    before = lineage and not lineage["trial"] and not run.settings.run.refit and lineage["fitted"].get(name)
    if not before or before["recipe"] != recipe or not files.describe(url := f"{run.output}/{before['url']}"):
        return None
    if before["images"] != run.plan.count:
        run.note(
            f"Kept the {name} that an earlier run fitted on {before['images']:,} images. run.refit=true fits anew."
        )
    run.fitted[name] = before
    return url


def note_fitted(run: Run, name: str, recipe: str, url: str) -> None:
    run.fitted[name] = {"url": url.removeprefix(f"{run.output}/"), "recipe": recipe, "images": run.plan.count}
