"""Networks and algorithms, without Ray, Prefect or storage: `maskcut`, `crf`, a package per engine and trainer."""
