from fundus_audit.cli import main

main()
