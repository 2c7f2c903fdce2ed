"""An export with float16 parameters and no program, at a quarter of the size.

python -m benchmarks.half_export WORKDIR OUT
"""

import dataclasses
import pathlib
import sys

import jax
import numpy as np

from circlegan_jax import load
from circlegan_jax.models import exports


def main(workdir: str, out: str) -> None:
    model = load(workdir)
    halved = model.variables | {"params": jax.tree.map(np.float16, model.variables["params"])}
    exports.write_export(dataclasses.replace(model, variables=halved), out)
    pathlib.Path(out, "generator.jaxexport").unlink()


if __name__ == "__main__":
    main(*sys.argv[1:])
