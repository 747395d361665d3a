from edgerecog.cli import main

main()
