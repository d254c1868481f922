from tinylog_cli.main import main

main()
