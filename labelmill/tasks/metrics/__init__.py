"""Reading human labels and scoring against them, for engines and trainers alike. Start with `figures`."""
