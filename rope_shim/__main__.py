from rope_shim.cli import main

raise SystemExit(main())
