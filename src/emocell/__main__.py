from emocell.cli import main

main()
