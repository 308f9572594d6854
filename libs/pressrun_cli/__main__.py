from pressrun_cli.main import main

main()
