"""Scoring during training. It works from the checkpoint just saved, so however long it takes, nothing is at risk."""

from circlegan_jax.evaluation.evaluator import Evaluator, is_better
from circlegan_jax.runs.checkpoints import Checkpoint
from circlegan_jax.support.console import say
from circlegan_jax.support.mesh import agreed
from circlegan_jax.training.callbacks import Progress
from circlegan_jax.training.recorder import Recorder
from circlegan_jax.training.run import Run


class Scorer:
    def __init__(self, run: Run) -> None:
        self.run, self.bests = run, {best["protocol"]: best for best in run.workdir.bests()}
        self.evaluator = Evaluator.for_training(run.settings, run.dataset) if run.settings.evaluation.every else None

    def is_due(self, step: int) -> bool:
        """Also at the step that a run resumes from, if its scoring was cut short."""
        saved_here = self.run.resumed is not None or step > self.run.first_step
        done = any(best["last_scored"] == step for best in self.bests.values())
        return self.run.settings.is_due(self.run.settings.evaluation.every, step) and saved_here and not done

    def score(self, step: int, recorder: Recorder) -> None:
        assert self.evaluator
        model = Checkpoint(self.run.workdir.checkpoint(step)).model(self.evaluator.settings.weights)
        scores = self.evaluator.score_model(model)
        say(f"Step {step:,}: " + ", ".join(f"{name} {value:.4g}" for name, value in scores.values.items()))
        name, value = next(iter(scores.values.items()))
        value = agreed(value)  # Hosts may round differently, and all must keep the same checkpoints.
        protocol = self.evaluator.protocol_digest  # Scores under another protocol cannot be ranked with these.
        best = self.bests.setdefault(protocol, {"step": step, "metric": name, "value": value, "protocol": protocol})
        if is_better(name, value, best["value"]):
            best.update(step=step, value=value)
        if best is not next(iter(self.bests.values())):
            say(
                f"Under this protocol the best step is {best['step']:,}. --step=best keeps to the run's first protocol."
            )
        best["last_scored"] = step
        recorder.checkpoints.best_steps = {best["step"] for best in self.bests.values()}
        if recorder.logs:
            self.run.workdir.write_scores(scores.to_json())
            recorder.logs.add_to_row(step, scores.values)
            self.run.workdir.write_bests(list(self.bests.values()))
            recorder.report(Progress(step, dict(scores.values)))
