package main

import (
	"crypto/tls"
	"crypto/x509"
	"os"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/oauth"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"
)

// The options that every client gets.
var connection []kgo.Opt

// connectWith takes librdkafka's keys, and "token".
func connectWith(settings map[string]string) error {
	authority, err := os.ReadFile(settings["ssl.ca.location"])
	if err != nil {
		return err
	}
	config := &tls.Config{RootCAs: x509.NewCertPool()}
	config.RootCAs.AppendCertsFromPEM(authority)
	if path := settings["ssl.certificate.location"]; path != "" {
		own, err := tls.LoadX509KeyPair(path, settings["ssl.key.location"])
		if err != nil {
			return err
		}
		config.Certificates = []tls.Certificate{own}
	}
	connection = []kgo.Opt{kgo.SeedBrokers(settings["bootstrap.servers"]), kgo.DialTLSConfig(config)}

	user, password := settings["sasl.username"], settings["sasl.password"]
	mechanisms := map[string]sasl.Mechanism{
		"PLAIN":         plain.Auth{User: user, Pass: password}.AsMechanism(),
		"SCRAM-SHA-256": scram.Auth{User: user, Pass: password}.AsSha256Mechanism(),
		"SCRAM-SHA-512": scram.Auth{User: user, Pass: password}.AsSha512Mechanism(),
		"OAUTHBEARER":   oauth.Auth{Token: settings["token"]}.AsMechanism(),
	}
	if mechanism, ok := mechanisms[settings["sasl.mechanism"]]; ok {
		connection = append(connection, kgo.SASL(mechanism))
	}
	return nil
}
