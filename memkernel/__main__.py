from memkernel.cli.app import main

main()
