from fedaudit.cli import main

main()
