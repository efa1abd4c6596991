module corelog/keyed

go 1.26
