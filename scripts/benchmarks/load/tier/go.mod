module corelog/tier

go 1.26
