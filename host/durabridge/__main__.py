from durabridge.cli import main

main()
