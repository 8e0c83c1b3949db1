from qtuning.cli import main

main()
