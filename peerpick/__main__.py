from peerpick.cli import main

main()
