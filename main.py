"""python main.py --config=configs/quickstart.py

The same program as the installed `circlegan`. With no command it trains; `--help` lists the others.
"""

from circlegan_jax.cli import main

if __name__ == "__main__":
    main()
