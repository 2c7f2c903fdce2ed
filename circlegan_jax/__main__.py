from circlegan_jax.cli import main

main()
