from branchwork.cli.app import main

main()
