from regpipe.cli.main import main

main()
