from obit.cli.main import main

main()
